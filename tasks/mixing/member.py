"""The tasks of a mixture, each read from the store if it is there and else made on demand."""

from collections.abc import Mapping

from ..examples.features import exported_schema
from ..examples.index.split_index import drop_warnings
from ..examples.lazy import LazySplit, index_splits
from ..examples.parts import PartsSplit, with_parts
from ..examples.planner import Failure, OpenedSplits
from ..examples.split import Split
from ..examples.twins import TwinSplit
from ..experiment.specs import TaskSpec
from ..store.lengths import LengthIndex, find_lengths
from ..store.stored_split import StoredSplit, find_stored
from ..system import log
from ..system.errors import TemplateError


class Member:
    """One task of a mixture. A twin has an example for each answer choice."""

    def __init__(self, task: TaskSpec, lazy: LazySplit, stored: StoredSplit | None) -> None:
        self.task, self.lazy, self.stored = task, lazy, stored
        base: Split = lazy if stored is None else stored
        self.split = TwinSplit(base) if task.score_eval else with_parts(base, lazy)

    def columns(self, text_only: bool) -> tuple[str, ...]:
        """The columns that its examples have in a stream."""
        exported = exported_schema(self.task).names
        if text_only:
            return tuple(name for name in exported if name not in ("inputs", "targets"))
        return self.lazy.format.stream_columns(tuple(exported))

    def length_index(self, limits: Mapping[str, int]) -> LengthIndex | None:
        """The lengths after the cut if the store has them, or else those before it."""
        if self.task.score_eval:
            return None
        return find_lengths(self.lazy, limits) or find_lengths(self.lazy, {})

    def shard(self, index: int, count: int) -> range:
        """One of `count` even runs of the examples. A twin's choices for a row stay together."""
        size = len(self.lazy if self.stored is None else self.stored)
        ends = [size * index // count, size * (index + 1) // count]
        if isinstance(self.split, TwinSplit | PartsSplit):
            return range(*self.split.starts[ends])
        return range(*ends)


def open_members(opened: OpenedSplits, use_store: bool = True) -> list[Member]:
    """Warns of dropped rows. One error lists all the tasks that cannot be opened."""
    members = []
    for task, lazy in opened.splits:
        try:
            if (stored := find_stored(lazy) if use_store else None) is None:
                _ = lazy.maker  # Compiles the template, so that its error is listed too.
            members.append(Member(task, lazy, stored))
        except TemplateError as error:
            opened.failures.append(Failure(task, lazy.name, error))
    opened.raise_failures()
    indexed = [member.lazy for member in members if _needs_index(member)]
    index_splits(indexed)
    warnings = (warning for lazy in indexed for warning in drop_warnings(lazy, lazy.kept))
    for warning in dict.fromkeys(warnings):
        log.warn(warning)
    return members


def _needs_index(member: Member) -> bool:
    """A stored split needs it only to warn of rows that are dropped."""
    if member.stored is None or (prompt := member.task.prompt).shape:
        return True
    return "unlabelled" in member.stored.counts.dropped and not prompt.prints_missing
