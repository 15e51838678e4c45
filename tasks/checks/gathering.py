"""Opens and reads the splits to check. A failure becomes a finding, and the other checks go on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import SourceError, TemplateError
from ..experiment.specs import DatasetSpec, TaskSpec
from ..jobs import Runner
from ..prompts.renderer import Renderer
from ..sources import Rows
from ..store.prepare import having_split
from .evidence import excerpt
from .findings import Finding, Severity
from .reading import collect_evidence
from .subject import Subject
from .template_reads import TemplateReads
from .uses import Uses

# A train_size that is off by up to this share hardly moves a rate, so it is only a note.
_SIZE_TOLERANCE = 0.01
_TEMPLATE_FIX = "Correct the template or the row, or exclude the task."


@dataclass
class Gathered:
    findings: list[Finding] = field(default_factory=list)
    # `read` has every split whose examples could be made. `subjects` has those to check further.
    read: list[Subject] = field(default_factory=list)
    subjects: list[Subject] = field(default_factory=list)


def gather(
    tasks: Sequence[TaskSpec], split: str | None, uses: Uses, limits: dict[str, int], runner: Runner
) -> Gathered:
    gatherer = _Gatherer(uses)
    by_dataset = defaultdict[DatasetSpec, dict[str, TaskSpec]](dict)
    for task in having_split(tasks, split)[0]:
        by_dataset[task.dataset][task.base.name] = task.base
    subjects: list[Subject] = []
    for dataset, own in by_dataset.items():
        opened = gatherer.open(dataset, split)
        for task in own.values():
            subjects += gatherer.subjects_of(task, opened)
    collect_evidence(subjects, limits, runner)
    for subject in subjects:
        gatherer.classify(subject)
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

    def subjects_of(self, task: TaskSpec, opened: dict[str, Rows]) -> list[Subject]:
        try:
            reads = TemplateReads(Renderer(task.prompt))
        except TemplateError as error:
            self._add("template-error", task, None, str(error), 1, _TEMPLATE_FIX)
            return []
        return [
            Subject(task, name, self._uses.of(task, name, self._splits[task.dataset]), rows, reads)
            for name, rows in opened.items()
        ]

    def classify(self, subject: Subject) -> None:
        if not (failure := subject.evidence.failure):
            self.result.read.append(subject)
            if subject.use.idle and not subject.evidence.labelled:
                # An unused split that was published without labels, often without their column.
                return
        # A missing variable causes other faults too, so only the cause is reported.
        if self._lacks_variables(subject):
            return
        task, split = subject.task, subject.split
        if not failure:
            self.result.subjects.append(subject)
        elif isinstance(failure.error, TemplateError):
            self._add("template-error", task, split, str(failure.error), 1, _TEMPLATE_FIX)
        else:
            self._unreadable(task.dataset, split, str(failure.error))

    def _lacks_variables(self, subject: Subject) -> bool:
        task, split, rows = subject.task, subject.split, subject.rows
        template = task.prompt.template
        if task.prompt.shape:
            for message in (lacking := Renderer(task.prompt).missing_columns(rows.columns)):
                fix = "Correct the dataset's shape, or give the column its name with `rename`."
                self._add("undefined-variable", task, split, message, len(rows), fix)
            return bool(lacking)
        missing = dict(subject.reads.undefined(rows.read(0, 0).schema))
        for name, nearest in missing.items():
            message = (
                f"{template.path}:{template.line}: template {template.name!r} reads {name!r}, "
                f"which the data lacks. {nearest}"
            )
            fix = "Correct the name, or give the column that name with `rename`."
            severity: Severity = "warning" if subject.use.idle else "error"
            self._add("undefined-variable", task, split, message, len(rows), fix, severity)
        return bool(missing)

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
