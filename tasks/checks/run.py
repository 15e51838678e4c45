"""Runs every check on some tasks of an experiment."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import ExperimentError
from ..evaluation.metrics import metric_names
from ..examples.limits import Limits
from ..experiment.specs import Experiment, TaskSpec
from ..jobs import Runner
from ..vocabulary import ModelSpec
from .acceptance import mark_accepted, require_known_codes, unused_acceptances
from .checked_split import CheckedSplit
from .findings import CODES, SEVERITIES, Finding
from .gathering import gather
from .groups import misspelt_groups
from .judging import findings_for
from .model import check_model
from .overlap import Overlap, find_overlap
from .settings import idle_settings
from .uses import Uses, tasks_in_mixtures


@dataclass(frozen=True)
class CheckOptions(Limits):
    # None is every split.
    split: str | None = None


@dataclass(frozen=True)
class Checked:
    # The most severe first.
    findings: list[Finding]
    # Every split whose examples could be made. A twin is checked through its text task.
    read: list[CheckedSplit]
    # The model, with the prompt format in which the examples were made.
    model: ModelSpec

    @property
    def failed(self) -> bool:
        return any(f.severity == "error" and not f.accepted for f in self.findings)


def run_checks(
    experiment: Experiment,
    tasks: Sequence[TaskSpec],
    options: CheckOptions,
    runner: Runner,
    overlap: Overlap | None = None,
) -> Checked:
    """Checks `tasks`, and the experiment's own settings too if `tasks` covers every mixture.

    Pass `overlap` if it is known already, to skip that search.
    """
    require_known_codes(experiment)
    names = {task.base.name for task in tasks}
    whole = all(task.base.name in names for task in tasks_in_mixtures(experiment))
    limits = options.by_side(experiment.model)
    model, findings = check_model(experiment.model, limits)
    if model != experiment.model:
        tasks = [replace(task, model=model) for task in tasks]
    gathered = gather(tasks, options.split, Uses(experiment, tasks), limits, runner)
    findings += dict.fromkeys(gathered.findings)

    findings += _unknown_metrics(tasks)

    for checked in gathered.subjects:
        found = findings_for(checked, limits)
        findings += _downgrade(found, asked=bool(options.split)) if checked.use.idle else found

    overlap = overlap or find_overlap(experiment, {task.dataset for task in tasks}, runner)
    # Overlap is between `train` and the split that its finding names.
    findings += (f for f in overlap.findings if options.split in (None, "train", f.split))

    findings += misspelt_groups(experiment, tasks)
    if whole:
        findings += idle_settings(experiment)
        if not options.split:
            findings += list(unused_acceptances(experiment, findings))
    return Checked(sorted(mark_accepted(experiment, findings), key=_rank), gathered.read, model)


def _unknown_metrics(tasks: Sequence[TaskSpec]) -> Iterator[Finding]:
    for task in dict.fromkeys(task.base for task in tasks):
        try:
            metric_names(task)
        except ExperimentError as error:
            named = ", ".join((*task.dataset_metrics, *task.prompt.template.metrics))
            fix = "Correct the name, or remove it to score by accuracy."
            label = task.dataset.label
            yield Finding(
                "unknown-metric", "error", task.name, label, None, str(error), 1, named, fix
            )


def _downgrade(findings: Iterable[Finding], asked: bool) -> Iterator[Finding]:
    """Lowers the severities for a split that no mixture uses, since it cannot spoil a run.

    Errors become warnings. The rest become notes, shown only if the user `asked` for the split.
    """
    for finding in findings:
        if finding.severity == "error":
            yield replace(finding, severity="warning")
        elif asked:
            yield replace(finding, severity="note")


def _rank(finding: Finding) -> tuple[int, int, str]:
    severity, code = SEVERITIES.index(finding.severity), list(CODES).index(finding.code)
    return severity, code, finding.dataset or ""
