"""Opens and prepares what is to be checked. Whatever breaks is a finding, and stops no other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import SourceError, TemplateError
from ..experiment.specs import DatasetSpec, TaskSpec
from ..jobs import Runner
from ..prompts.renderer import Renderer
from ..sources import Rows
from ..store.prepare import Failure, Prepared, having_split, prepare_splits
from .evidence import excerpt
from .findings import Finding, Severity
from .subject import Subject
from .template_reads import TemplateReads
from .uses import Use, Uses

# A train_size that is off by less than this share hardly moves a rate.
_SIZE_TOLERANCE = 0.01
_TEMPLATE_FIX = "Correct the template or the row, or exclude the task."


@dataclass
class Gathered:
    findings: list[Finding] = field(default_factory=list)
    prepared: list[Prepared] = field(default_factory=list)
    subjects: list[Subject] = field(default_factory=list)


def gather(tasks: Sequence[TaskSpec], split: str | None, uses: Uses, runner: Runner) -> Gathered:
    gatherer = _Gatherer(uses)
    by_dataset = defaultdict[DatasetSpec, list[TaskSpec]](list)
    for task in having_split(tasks, split)[0]:
        by_dataset[task.dataset].append(task)
    wanted: list[tuple[TaskSpec, str | None]] = []
    for dataset, own in by_dataset.items():
        splits = gatherer.open(dataset, split)
        wanted += [(task, name) for task in own if gatherer.compiles(task.base) for name in splits]
    outcome = prepare_splits(wanted, runner)
    gatherer.result.prepared = outcome.prepared
    gatherer.sort_out(wanted, outcome.failures)
    return gatherer.result


class _Gatherer:
    def __init__(self, uses: Uses) -> None:
        self.result = Gathered()
        self._uses = uses
        self._splits: dict[DatasetSpec, tuple[str, ...]] = {}
        self._rows: dict[tuple[DatasetSpec, str], Rows] = {}
        self._compiled: dict[str, tuple[Renderer, TemplateReads]] = {}

    def open(self, dataset: DatasetSpec, asked: str | None) -> list[str]:
        """The splits that open."""
        try:
            self._splits[dataset] = splits = dataset.source.splits()
            dataset.source.eval_split()
        except SourceError as error:
            self._unreadable(dataset, None, str(error))
            return []
        opened, broken = [], defaultdict[str, list[str]](list)
        for split in (asked,) if asked else splits:
            try:
                self._rows[dataset, split] = dataset.source.open(split)
                opened.append(split)
            except SourceError as error:
                broken[str(error)].append(split)
        for message, names in broken.items():
            self._unreadable(dataset, names[0] if len(names) == 1 else None, message)
        if "train" in opened:
            self._compare_size(dataset, len(self._rows[dataset, "train"]))
        return opened

    def compiles(self, task: TaskSpec) -> bool:
        try:
            if task.name not in self._compiled:
                renderer = Renderer(task.prompt)
                self._compiled[task.name] = renderer, TemplateReads(renderer)
        except TemplateError as error:
            self._add("template-error", task, None, str(error), 1, _TEMPLATE_FIX)
        return task.name in self._compiled

    def sort_out(
        self, wanted: Sequence[tuple[TaskSpec, str | None]], failures: Sequence[Failure]
    ) -> None:
        stored = {(item.task.name, item.split): item.stored for item in self.result.prepared}
        # One for each split that was not prepared, in the order of `wanted`.
        messages = (failure.message for failure in failures)
        seen = set()
        for member, split in wanted:
            assert split is not None
            own = stored.get((member.name, split))
            message = next(messages) if own is None else ""
            if ((task := member.base).name, split) in seen:
                continue
            seen.add((task.name, split))
            rows = self._rows[task.dataset, split]
            use = self._uses.of(task, split, self._splits[task.dataset])
            if own is not None and use.idle and own.counts.examples == own.counts.unlabelled:
                continue  # Published without labels, often without their column, and not scored.
            # What else is wrong with the examples then has the same cause.
            if self._lacks_variables(task, split, rows, use):
                continue
            if own is not None:
                compiled = self._compiled[task.name]
                self.result.subjects.append(Subject(task, split, use, rows, own, *compiled))
            elif message.startswith(f"{task.prompt.template.path}:"):
                self._add("template-error", task, split, message, 1, _TEMPLATE_FIX)
            else:
                self._unreadable(task.dataset, split, message)

    def _lacks_variables(self, task: TaskSpec, split: str, rows: Rows, use: Use) -> bool:
        template = task.prompt.template
        missing = dict(self._compiled[task.name][1].undefined(rows.read(0, 0).schema))
        for name, nearest in missing.items():
            message = (
                f"{template.path}:{template.line}: template {template.name!r} reads {name!r}, "
                f"which the data lacks. {nearest}"
            )
            fix = "Correct the name, or give the column that name with `rename`."
            severity: Severity = "warning" if use.idle else "error"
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
        fix = "Mend the source, or take the dataset out of its groups."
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
        label, example = task.dataset.label, excerpt(task.prompt.template.jinja)
        finding = Finding(code, severity, task.name, label, split, message, count, example, fix)
        self.result.findings.append(finding)
