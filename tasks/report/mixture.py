"""The data behind the page's section on a mixture: shares, lengths, findings and samples."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..checks.checked_split import CheckedSplit
from ..checks.run import CheckRun, run_checks
from ..evaluation.metrics import metric_names
from ..examples.limits import prompt_format_of
from ..examples.preview import PreviewExample, preview_task
from ..experiment.selection import select_mixture
from ..experiment.specs import Experiment, MixtureSpec, TaskSpec
from ..shares.plan import Plan, plan_mixture
from ..shares.tokens import mean_tokens
from ..system.errors import ExperimentError, PromptmixError, TemplateError, option
from ..system.jobs import Runner

_PROMPTS_PER_DATASET = 3
# What is charted against the limit of each side.
_FEATURES = {"inputs": ("inputs",), "targets": ("targets",), "tokens": ("tokens", "loss_tokens")}
_IN_A_TWIN = {"targets": "choice_ids", "tokens": "choice_tokens", "loss_tokens": "choice_ids"}


@dataclass(frozen=True)
class Lengths:
    dataset: str
    count: int
    # How many are longer than the limit.
    over: int
    shortest: int
    lower_quartile: int
    median: int
    upper_quartile: int
    longest: int


@dataclass(frozen=True)
class MixtureProfile:
    experiment: str
    spec: MixtureSpec
    # The plan, or the error that prevented it.
    plan: Plan | str
    checked: CheckRun
    prompt_format: str
    # These two are by feature: `inputs` and `targets`, or `tokens` and `loss_tokens`.
    limits: Mapping[str, int]
    lengths: dict[str, list[Lengths]]
    # By dataset and task.
    samples: dict[str, dict[str, PreviewExample]]


def profile_mixture(
    experiment: Experiment, name: str | None, sides: Mapping[str, int], runner: Runner
) -> MixtureProfile:
    """Reads and checks all its tasks' examples. `sides` has the most tokens of each."""
    mixture = select_mixture(experiment, name) if name else _main_mixture(experiment)
    run = run_checks(experiment, mixture.tasks, sides, runner, check_metrics=metric_names)
    by_dataset = _splits_in_use(mixture, run.read)
    limits = {feature: limit for side, limit in sides.items() for feature in _FEATURES[side]}
    tokens = None
    with suppress(PromptmixError, ValueError):  # The findings say why. Shares of examples remain.
        tokens = mean_tokens(mixture, sides)
    try:
        plan: Plan | str = plan_mixture(mixture, tokens=tokens)
    except PromptmixError as error:
        plan = str(error)
    return MixtureProfile(
        experiment=experiment.name,
        spec=mixture,
        plan=plan,
        checked=run,
        prompt_format=prompt_format_of(run.model),
        limits=limits,
        lengths={
            feature: [_lengths(label, own, feature, limit) for label, own in by_dataset.items()]
            for feature, limit in limits.items()
        },
        samples={label: found for label, own in by_dataset.items() if (found := _samples(own))},
    )


def _main_mixture(experiment: Experiment) -> MixtureSpec:
    """The first training mixture or, if there is none, the first mixture."""
    if not (mixtures := [mixture for mixture in experiment.mixtures.values() if mixture.tasks]):
        raise ExperimentError(
            f"The experiment {experiment.name!r} has no mixture with tasks. "
            f"Give its datasets a group, or name tasks with {option('mixture')}."
        )
    return min(mixtures, key=lambda mixture: mixture.for_evaluation)


def _splits_in_use(
    mixture: MixtureSpec, read: Sequence[CheckedSplit]
) -> dict[str, dict[TaskSpec, CheckedSplit]]:
    """By dataset and task, the split with examples that the mixture trains or evaluates on."""
    splits = {(each.task.name, each.split): each for each in read if each.stats.examples}
    readable = {name for name, _ in splits}
    by_dataset = defaultdict[str, dict[TaskSpec, CheckedSplit]](dict)
    for task in sorted(mixture.tasks, key=lambda task: task.dataset.label):
        if task.base.name in readable:
            dataset = task.dataset
            held_out = dataset.source.eval_split_among(dataset.source.splits())
            split = held_out if mixture.for_evaluation else dataset.main_split()
            if checked := splits.get((task.base.name, split)):
                by_dataset[dataset.label][task] = checked
    return by_dataset


def _lengths(label: str, splits: dict[TaskSpec, CheckedSplit], feature: str, limit: int) -> Lengths:
    """The lengths of `feature` over all the dataset's prompts."""
    tally = Counter[int]()
    for task, checked in splits.items():
        measured = _IN_A_TWIN.get(feature, feature) if task.score_eval else feature
        tally.update(checked.stats.lengths[measured])
    ascending = sorted(tally)
    reached = np.cumsum([tally[length] for length in ascending])
    quartiles = np.searchsorted(reached, np.linspace(0, reached[-1], 5))
    over = sum(count for length, count in tally.items() if length > limit)
    return Lengths(label, tally.total(), over, *(ascending[place] for place in quartiles))


def _samples(splits: dict[TaskSpec, CheckedSplit]) -> dict[str, PreviewExample]:
    samples = {}
    for task, checked in list(splits.items())[:_PROMPTS_PER_DATASET]:
        with suppress(TemplateError):  # The chat template fails on that row, as the findings say.
            (samples[task.name],) = preview_task(checked.task, checked.split, 1).examples
    return samples
