"""Runs every check on some tasks of an experiment. A failure is a finding, and stops no other."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..examples.planner import open_splits
from ..experiment.specs import Experiment, TaskSpec
from ..system.errors import PromptmixError, SourceError, TemplateError
from ..system.jobs import Runner
from ..vocabulary import ModelSpec
from .acceptance import mark_accepted, require_known_codes, unused_acceptances
from .checked_split import CheckedSplit, excerpt, noted_faults
from .choices import targets_not_in_choices
from .content import content_findings
from .draws import random_target, unshared_draws
from .dropped_rows import dropped_rows
from .findings import CODES, SEVERITIES, Finding, finding
from .groups import misspelt_groups
from .label_order import label_order
from .label_range import labels_outside
from .model import check_model, format_findings
from .overlap.losses import Loss, explain
from .overlap.search import Overlap, find_overlap
from .reading import read_splits
from .settings import idle_settings, unknown_metric, wrong_size
from .undefined import undefined_variables
from .uses import tasks_in_mixtures, trained_and_scored
from .variables import class_numbers, single_braces
from .verdicts import unclear_verdicts
from .vocabulary import unknown_tokens

_OF_ROWS = (single_braces, class_numbers, labels_outside, format_findings, dropped_rows)
_OF_EXAMPLES = (
    content_findings,
    random_target,
    unshared_draws,
    targets_not_in_choices,
    label_order,
    unclear_verdicts,
    noted_faults,
    unknown_tokens,
)


@dataclass(frozen=True)
class CheckRun:
    # The most severe first.
    findings: list[Finding]
    # Every split whose examples could be made. A twin is checked through its text task.
    read: list[CheckedSplit]
    # The model, with the prompt format in which the examples were made.
    model: ModelSpec
    losses: list[Loss]
    # How rephrased rows were recognised, if any were looked for.
    method: str


def run_checks(
    experiment: Experiment,
    tasks: Sequence[TaskSpec],
    limits: Mapping[str, int],
    runner: Runner,
    *,
    check_metrics: Callable[[TaskSpec], object],
    split: str | None = None,
    unused: Sequence[TaskSpec] = (),
    overlap: Overlap | None = None,
) -> CheckRun:
    """Checks `tasks`, and the experiment's own settings too if `tasks` covers every mixture.

    `check_metrics` raises for a task with an unknown metric. The `unused` tasks are checked too,
    but spoil no run. Pass `overlap` if it is known already, to skip that search.
    """
    require_known_codes(experiment)
    model, findings = check_model(experiment.model, limits)
    bases = {task.base.name: replace(task.base, model=model) for task in (*tasks, *unused)}
    opened = open_splits(list(bases.values()), split)
    trained, scored = trained_and_scored(experiment, tasks)
    splits = []
    for task, lazy in opened.splits:
        held_out = task.dataset.source.eval_split_among(task.dataset.source.splits())
        is_trained = task.name in trained and lazy.name == "train"
        splits.append(CheckedSplit(lazy, is_trained, task.name in scored and lazy.name == held_out))
    failed = read_splits(splits, limits, runner)

    # A failure that every split has is told once.
    failures: dict[Finding, set[str | None]] = {}
    for each in opened.failures:
        failures.setdefault(_unreadable(each.task, None, each.error), set()).add(each.split)
    findings += (replace(f, split=at.pop() if len(at) == 1 else None) for f, at in failures.items())
    for checked in splits:
        findings += wrong_size(checked.lazy)
        findings += _findings_for(checked, failed.get(checked.lazy), asked=bool(split))
    for task in bases.values():
        findings += unknown_metric(task, check_metrics)
        try:
            task.dataset.source.eval_split()
        except SourceError as error:
            findings.append(_unreadable(task, None, error))
    findings += misspelt_groups(experiment, tasks)

    labels = {task.dataset.label for task in tasks}
    overlap = overlap or find_overlap(experiment, labels, runner)
    shared, losses = explain(overlap, experiment, labels)
    # Overlap is between `train` and the split that its finding names.
    findings += (f for f in shared if split in (None, "train", f.split))
    losses = [loss for loss in losses if split in (None, "train", loss.other_split)]
    if {t.base.name for t in tasks} >= {t.base.name for t in tasks_in_mixtures(experiment)}:
        findings += idle_settings(experiment)
        findings += [] if split else list(unused_acceptances(experiment, findings))
    findings = sorted(mark_accepted(experiment, list(dict.fromkeys(findings))), key=_rank)
    read = [each for each in splits if each.lazy not in failed]
    return CheckRun(findings, read, model, losses, overlap.method)


def _findings_for(
    checked: CheckedSplit, failure: SourceError | TemplateError | None, asked: bool
) -> Iterable[Finding]:
    """The findings of one split that was read. `asked` says whether the user named it."""
    try:
        _ = checked.lazy.maker
    except TemplateError as error:
        return [_unreadable(checked.task, None, error)]
    is_used = checked.trained or checked.scored
    # A missing variable causes other faults too, so only the cause is reported.
    if not (found := list(undefined_variables(checked))):
        if failure:
            return [_unreadable(checked.task, checked.split, failure)]
        if not (is_used or checked.stats.labelled):
            return []  # An unused split that was published without labels.
        families = (*_OF_ROWS, *(_OF_EXAMPLES if checked.stats.examples else ()))
        found = [each for family in families for each in family(checked)]
    return found if is_used else _downgrade(found, asked)


def _unreadable(task: TaskSpec, split: str | None, error: PromptmixError) -> Finding:
    """The tasks of a dataset give equal findings for a broken source."""
    kind, name, example = "source-unreadable", None, task.dataset.place
    if isinstance(error, TemplateError):
        kind, name = "template-error", task.name
        example = excerpt(task.prompt.shape or task.prompt.template.jinja)
    return finding(kind, str(error), example, task=name, dataset=task.dataset.label, split=split)


def _downgrade(findings: Iterable[Finding], asked: bool) -> Iterator[Finding]:
    """Lowers the severities for a split that no mixture uses, since it cannot spoil a run.

    Errors become warnings. The rest become notes, shown only if the user `asked` for the split.
    """
    for each in findings:
        if each.severity == "error":
            yield replace(each, severity="warning")
        elif asked:
            yield replace(each, severity="note")


def _rank(finding: Finding) -> tuple[int, int, str]:
    severity, code = SEVERITIES.index(finding.severity), list(CODES).index(finding.code)
    return severity, code, finding.dataset or ""
