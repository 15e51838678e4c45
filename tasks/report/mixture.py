"""The data behind the page's section on a mixture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..checks.checked_split import CheckedSplit
from ..checks.findings import Finding
from ..checks.run import run_checks
from ..errors import ExperimentError, SourceError, TemplateError
from ..evaluation.metrics import metric_names
from ..examples.kinds.base import Piece
from ..examples.limits import prompt_format_of
from ..examples.preview import ModelExample, preview_task
from ..experiment.plan import Plan, plan_mixture
from ..experiment.specs import Experiment, MixtureSpec, TaskSpec
from ..jobs import Runner
from .lengths import FEATURES, Lengths, measure_lengths

_PROMPTS_PER_DATASET = 3


@dataclass(frozen=True)
class Sample:
    task: str
    inputs: str
    targets: str
    choices: list[str]
    # With a model, its tokens as text.
    pieces: list[Piece]


@dataclass(frozen=True)
class MixtureProfile:
    experiment: str
    name: str
    tasks: int
    datasets: int
    # The plan, or the error that prevented it.
    plan: Plan | str
    # The name is empty for the experiment's vocabulary.
    model: str
    prompt_format: str
    # These two are by feature: `inputs` and `targets`, or `tokens` and `loss_tokens`.
    limits: Mapping[str, int]
    lengths: dict[str, list[Lengths]]
    findings: Sequence[Finding]
    samples: dict[str, list[Sample]]


def main_mixture(experiment: Experiment) -> MixtureSpec:
    """The first training mixture or, if there is none, the first mixture."""
    if not (mixtures := [mixture for mixture in experiment.mixtures.values() if mixture.tasks]):
        raise ExperimentError(
            f"The experiment {experiment.name!r} has no mixture with tasks. "
            "Give its datasets a group, or name tasks with --mixture."
        )
    return min(mixtures, key=lambda mixture: mixture.for_evaluation)


def profile_mixture(
    experiment: Experiment, mixture: MixtureSpec, sides: Mapping[str, int], runner: Runner
) -> MixtureProfile:
    """Reads and checks all its tasks' examples."""
    checked = run_checks(experiment, mixture.tasks, sides, runner, check_metrics=metric_names)
    by_dataset = _splits_in_use(mixture, checked.read)
    limits = {feature: limit for side, limit in sides.items() for feature in FEATURES[side]}
    lengths = {}
    for feature, limit in limits.items():
        measured = (measure_lengths(*entry, feature, limit) for entry in by_dataset.items())
        lengths[feature] = [item for item in measured if item]
    samples = {label: _samples(items) for label, items in by_dataset.items()}
    return MixtureProfile(
        experiment=experiment.name,
        name=mixture.name,
        tasks=len(mixture.tasks),
        datasets=len({task.dataset.label for task in mixture.tasks}),
        plan=_plan(mixture),
        model=checked.model.name,
        prompt_format=prompt_format_of(checked.model),
        limits=limits,
        lengths=lengths,
        findings=checked.findings,
        samples={label: found for label, found in samples.items() if found},
    )


def _plan(mixture: MixtureSpec) -> Plan | str:
    try:
        return plan_mixture(mixture)
    except (SourceError, ExperimentError) as error:
        return str(error)


def _splits_in_use(
    mixture: MixtureSpec, read: Sequence[CheckedSplit]
) -> dict[str, list[tuple[TaskSpec, CheckedSplit]]]:
    """By dataset, one split of each task: the one that the mixture trains or evaluates on."""
    splits: dict[str, dict[str, CheckedSplit]] = defaultdict(dict)
    for subject in read:
        splits[subject.task.name][subject.split] = subject
    by_dataset: dict[str, list[tuple[TaskSpec, CheckedSplit]]] = defaultdict(list)
    for task in sorted(mixture.tasks, key=lambda task: task.dataset.label):
        if ready := splits[task.base.name]:
            held_out = task.dataset.source.eval_split_among(tuple(ready))
            split = "train" if "train" in ready and not mixture.for_evaluation else held_out
            by_dataset[task.dataset.label] += [(task, ready[split])] if split in ready else []
    return by_dataset


def _samples(splits: list[tuple[TaskSpec, CheckedSplit]]) -> list[Sample]:
    samples = []
    for task, subject in [s for s in splits if s[1].stats.examples][:_PROMPTS_PER_DATASET]:
        try:
            (first,) = preview_task(subject.task, subject.split, 1).examples
        except TemplateError:
            continue  # The chat template fails on that row, as the findings say.
        pieces = first.pieces if isinstance(first, ModelExample) else []
        samples.append(Sample(task.name, first.inputs, first.targets, first.answer_choices, pieces))
    return samples
