"""Opens and reads the splits to check. A failure becomes a finding, and the other checks go on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..errors import SourceError, TemplateError
from ..examples.planner import having_split
from ..experiment.specs import DatasetSpec, TaskSpec
from ..jobs import Runner
from ..prompts.renderer import Renderer
from ..sources import Rows
from .checked_split import CheckedSplit
from .findings import Finding, Severity
from .reading import collect_stats
from .stats import excerpt
from .undefined import undefined_variables
from .uses import Uses

# A train_size that is off by up to this share hardly moves a rate, so it is only a note.
_SIZE_TOLERANCE = 0.01
_TEMPLATE_FIX = "Correct the template or the row, or exclude the task."


@dataclass
class Gathered:
    findings: list[Finding] = field(default_factory=list)
    # `read` has every split whose examples could be made. `subjects` has those to check further.
    read: list[CheckedSplit] = field(default_factory=list)
    subjects: list[CheckedSplit] = field(default_factory=list)


def gather(
    tasks: Sequence[TaskSpec], split: str | None, uses: Uses, limits: dict[str, int], runner: Runner
) -> Gathered:
    gatherer = _Gatherer(uses)
    by_dataset = defaultdict[DatasetSpec, dict[str, TaskSpec]](dict)
    for task in having_split(tasks, split)[0]:
        by_dataset[task.dataset][task.base.name] = task.base
    subjects: list[CheckedSplit] = []
    for dataset, own in by_dataset.items():
        opened = gatherer.open(dataset, split)
        for task in own.values():
            subjects += gatherer.subjects_of(task, opened)
    collect_stats(subjects, limits, runner)
    for checked in subjects:
        gatherer.classify(checked)
    return gatherer.result


class _Gatherer:
    def __init__(self, uses: Uses) -> None:
        self.result = Gathered()
        self._uses = uses
        self._splits: dict[DatasetSpec, tuple[str, ...]] = {}

    def open(self, dataset: DatasetSpec, asked: str | None) -> dict[str, Rows]:
        """The rows of each split. One that does not open becomes a finding."""
        try:
            self._splits[dataset] = splits = dataset.source.splits()
            dataset.source.eval_split()
        except SourceError as error:
            self._unreadable(dataset, None, str(error))
            return {}
        opened, broken = {}, defaultdict[str, list[str]](list)
        for split in (asked,) if asked else splits:
            try:
                opened[split] = dataset.source.open(split)
            except SourceError as error:
                broken[str(error)].append(split)
        for message, names in broken.items():
            self._unreadable(dataset, names[0] if len(names) == 1 else None, message)
        if "train" in opened:
            self._compare_size(dataset, len(opened["train"]))
        return opened

    def subjects_of(self, task: TaskSpec, opened: dict[str, Rows]) -> list[CheckedSplit]:
        try:
            Renderer(task.prompt)
        except TemplateError as error:
            self._add("template-error", task, None, str(error), 1, _TEMPLATE_FIX)
            return []
        return [
            CheckedSplit(task, name, self._uses.of(task, name, self._splits[task.dataset]), rows)
            for name, rows in opened.items()
        ]

    def classify(self, checked: CheckedSplit) -> None:
        if not (failure := checked.stats.failure):
            self.result.read.append(checked)
        # A missing variable causes other faults too, so only the cause is reported.
        if self._lacks_variables(checked):
            return
        if not failure and checked.use.idle and not checked.stats.labelled:
            return  # An unused split that was published without labels.
        task, split = checked.task, checked.split
        if not failure:
            self.result.subjects.append(checked)
        elif isinstance(failure.error, TemplateError):
            self._add("template-error", task, split, str(failure.error), 1, _TEMPLATE_FIX)
        else:
            self._unreadable(task.dataset, split, str(failure.error))

    def _lacks_variables(self, checked: CheckedSplit) -> bool:
        found = list(undefined_variables(checked))
        severity: Severity = "warning" if checked.use.idle else "error"
        self.result.findings += (replace(finding, severity=severity) for finding in found)
        return bool(found)

    def _compare_size(self, dataset: DatasetSpec, rows: int) -> None:
        if (size := dataset.train_size) is not None and size != rows:
            difference = abs(size - rows)
            finding = Finding(
                "size-mismatch",
                "warning" if difference > _SIZE_TOLERANCE * rows else "note",
                None,
                dataset.label,
                "train",
                f"{dataset.place}: train_size is {size:,}, but there are {rows:,} training rows.",
                difference,
                dataset.source.origin(),
                "Correct train_size, which sets the rates, or leave it empty to have it counted.",
            )
            self.result.findings.append(finding)

    def _unreadable(self, dataset: DatasetSpec, split: str | None, message: str) -> None:
        fix = "Fix the source, or take the dataset out of its groups."
        self.result.findings.append(
            Finding(
                "source-unreadable",
                "error",
                None,
                dataset.label,
                split,
                message,
                1,
                dataset.place,
                fix,
            )
        )

    def _add(
        self,
        code: str,
        task: TaskSpec,
        split: str | None,
        message: str,
        count: int,
        fix: str,
        severity: Severity = "error",
    ) -> None:
        label, example = (
            task.dataset.label,
            excerpt(task.prompt.shape or task.prompt.template.jinja),
        )
        finding = Finding(code, severity, task.name, label, split, message, count, example, fix)
        self.result.findings.append(finding)
