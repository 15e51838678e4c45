"""Opens the splits of many tasks. A broken source or template stops only its own tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..experiment.specs import TaskSpec
from ..sources import Rows, Source
from ..system.errors import PromptmixError, SourceError, TemplateError
from .lazy import LazySplit


class TaskSplit(NamedTuple):
    task: TaskSpec
    # For a twin, the split of its text task.
    lazy: LazySplit


@dataclass(frozen=True)
class Failure:
    task: TaskSpec
    # None if the dataset's splits could not be listed.
    split: str | None
    error: PromptmixError

    @property
    def message(self) -> str:
        return str(self.error)


@dataclass
class OpenedSplits:
    splits: list[TaskSplit] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # Tasks whose dataset lacks the split that was asked for.
    skipped: list[Failure] = field(default_factory=list)

    def raise_failures(self) -> None:
        """Raises one error that lists them all, if there are any."""
        if self.failures:
            raise PromptmixError("\n".join(dict.fromkeys(each.message for each in self.failures)))


def open_splits(
    tasks: Sequence[TaskSpec],
    split: str | Callable[[TaskSpec], str] | None,
    *,
    keep_unlabelled: bool = False,
) -> OpenedSplits:
    """Opens one split of each task, in their order, or with None all. It renders nothing.

    A dataset's rows are opened once for all its tasks. Tasks that lack a named split are skipped,
    unless all do. `split` may be a function that chooses each task's split.
    """
    having, skipped = _having_split(tasks, split if isinstance(split, str) else None)
    opened = OpenedSplits(skipped=skipped)
    # A failure is kept too, since it may have cost minutes of retries.
    rows: dict[tuple[Source, str], Rows | SourceError] = {}
    splits: dict[tuple[TaskSpec, str], LazySplit] = {}

    def open_split(task: TaskSpec, name: str) -> LazySplit:
        if (key := (task.dataset.source, name)) not in rows:
            try:
                rows[key] = task.dataset.source.open(name)
            except SourceError as error:
                rows[key] = error
        if isinstance(found := rows[key], SourceError):
            raise found
        if (task, name) not in splits:
            splits[task, name] = LazySplit(task, name, found, keep_unlabelled=keep_unlabelled)
        return splits[task, name]

    for task in having:
        try:
            chosen = split(task) if callable(split) else split
            names = (chosen,) if chosen else task.dataset.source.splits()
        except PromptmixError as error:
            opened.failures.append(Failure(task, None, error))
            continue
        for name in names:
            try:
                opened.splits.append(TaskSplit(task, open_split(task.base, name)))
            except (SourceError, TemplateError) as error:
                opened.failures.append(Failure(task, name, error))
    return opened


def _having_split(
    tasks: Sequence[TaskSpec], split: str | None
) -> tuple[list[TaskSpec], list[Failure]]:
    """The tasks that have the split, and those to skip. If none has it, none is skipped."""
    lacking = {}
    for dataset in dict.fromkeys(task.dataset for task in tasks) if split else ():
        try:
            splits = dataset.source.splits()
        except SourceError:
            continue  # Opening it fails in the same way, and reports it.
        if split not in splits:
            message = f"{dataset.label} has no split {split!r}, only {', '.join(splits)}."
            lacking[dataset] = SourceError(message)
    if not (having := [task for task in tasks if task.dataset not in lacking]):
        return list(tasks), []
    return having, [Failure(t, split, lacking[t.dataset]) for t in tasks if t.dataset in lacking]
