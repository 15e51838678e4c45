"""The one pass over a split: each run of rows is read once, for all the tasks of its dataset.

A `Visitor` says what is done with the rows: indexing, checking or writing.
"""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ...experiment.specs import TaskSpec
from ...prompts.rows import RowBatch, match_columns, read_batch
from ...sources import Rows
from ...system.errors import SourceError, TemplateError
from ...system.garbage import collection_paused
from ...system.jobs import LocalRunner, Runner
from ...vocabulary.sentencepiece.fast.repeats import repeating_text
from ..row_batches import row_ranges
from ..text import TextMaker

# The fixed cost of making an example, as an equivalent number of bytes of source row.
_BYTES_PER_EXAMPLE = 200
_FIRST_JOB_ROWS = 2048
# After this much CPU time, the rest of a scan is split into jobs that each take about as long.
_JOB_SECONDS = 1.0
# With fewer jobs, starting worker processes costs more than it saves.
_JOBS_FOR_WORKERS = 8


class Scannable(Protocol):
    """A `LazySplit`, without its index."""

    task: TaskSpec
    name: str
    rows: Rows
    data_fingerprint: str

    @property
    def maker(self) -> TextMaker: ...


Split = TypeVar("Split", bound=Scannable)
Result = TypeVar("Result")


class Visitor(ABC, Generic[Split, Result]):
    """It must pickle, and so must its results."""

    # A job's rows are halved until they have at most these bytes, and this many rows.
    most_bytes: int | None = None
    most_rows: int | None = None
    # Whether they are also halved until a row that cannot be read stands alone.
    isolates_failures = False

    @abstractmethod
    def visit(self, split: Split, batch: RowBatch) -> Result: ...

    def names(self, split: Split) -> frozenset[str]:
        """The variables that the batch must have."""
        return split.maker.renderer.names

    def wanted(self, splits: Sequence[Split], rows: range) -> np.ndarray | None:
        """For each split and row, whether to visit it. None means all."""
        return None


class Visit(NamedTuple, Generic[Result]):
    # The split's position among those of the job.
    place: int
    rows: range | np.ndarray
    # An error is returned and not raised, so that a broken source or template stops no other task.
    result: Result | SourceError | TemplateError


@dataclass(frozen=True)
class ScanJob(Generic[Split, Result]):
    # They share their `rows`. On another machine, those are copied from the source again.
    splits: Sequence[Split]
    # Ascending.
    rows: range | np.ndarray
    visitor: Visitor[Split, Result]

    @property
    def weight(self) -> int:
        row_bytes = self.splits[0].rows.row_bytes
        return len(self.rows) * len(self.splits) * (row_bytes + _BYTES_PER_EXAMPLE)

    def run(self) -> list[Visit[Result]]:
        """In the order of the rows. Unless the visitor sets limits, one visit for each split."""
        rows, places = self.rows, range(len(self.splits))
        wanted = self.visitor.wanted(self.splits, rows) if isinstance(rows, range) else None
        if wanted is not None:
            by_any = wanted.any(axis=0)
            rows, wanted = rows[0] + np.flatnonzero(by_any), wanted[:, by_any]
        with repeating_text(len(self.splits) > 1), collection_paused():
            return list(self._visit(places, rows, wanted))

    def _visit(
        self, places: Sequence[int], rows: range | np.ndarray, wanted: np.ndarray | None
    ) -> Iterator[Visit[Result]]:
        visitor, source = self.visitor, self.splits[0].rows
        names = frozenset[str]()
        places = [place for place in places if wanted is None or wanted[place].any()]
        for place in list(places):
            try:
                names |= visitor.names(self.splits[place])
            except TemplateError as error:
                places.remove(place)
                yield Visit(place, rows, error)
        if not places:
            return
        try:
            numbers = rows if isinstance(rows, range) else rows.tolist()
            batch = None if self._is_too_large(rows, names) else read_batch(source, numbers, names)
        except SourceError as error:
            batch = None
            if len(places) > 1:
                # The bad value may be in a column that only some templates read.
                for place in places:
                    yield from self._visit([place], rows, wanted)
                return
            if len(rows) == 1 or not visitor.isolates_failures:
                yield Visit(places[0], rows, error)
                return
        if batch is None:
            for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
                of_half = None if wanted is None else wanted[:, half]
                yield from self._visit(places, rows[half], of_half)
            return
        for place in places:
            own = batch if wanted is None else batch.select(np.flatnonzero(wanted[place]).tolist())
            visited = rows if wanted is None else np.asarray(own.numbers)
            try:
                yield Visit(place, visited, visitor.visit(self.splits[place], own))
            except (SourceError, TemplateError) as error:
                yield Visit(place, visited, error)

    def _is_too_large(self, rows: range | np.ndarray, names: frozenset[str]) -> bool:
        visitor, source = self.visitor, self.splits[0].rows
        if len(rows) <= 1:
            return False
        if visitor.most_rows and len(rows) > visitor.most_rows:
            return True
        if not visitor.most_bytes:
            return False
        # The size of all rows from the first to the last, which takes no copy.
        columns = match_columns(names, source.columns).values()
        size = source.read(int(rows[0]), int(rows[-1]) + 1, columns).nbytes
        return bool(size > visitor.most_bytes)


def scan(
    label: str, splits: Sequence[Split], visitor: Visitor[Split, Result], runner: Runner
) -> Iterator[tuple[Split, Visit[Result]]]:
    """Visits every row of splits of any datasets, in no fixed order."""
    jobs = []
    for group in sharing_rows(splits):
        try:
            jobs += [ScanJob(group, rows, visitor) for rows in row_ranges(group[0].rows)]
        except SourceError as error:
            for place, split in enumerate(group):
                yield split, Visit(place, range(len(split.rows)), error)
    # The heaviest first, so that no worker is left with a long job at the end.
    jobs.sort(key=lambda job: -job.weight)
    for position, visits in runner.run(label, jobs):
        yield from ((jobs[position].splits[visit.place], visit) for visit in visits)


def scan_in_order(
    label: str, splits: Sequence[Split], visitor: Visitor[Split, Result], most_rows: int
) -> list[Visit[Result]]:
    """Visits splits that share their rows. It starts worker processes only if that proves slow."""
    count, deadline = len(splits[0].rows), time.thread_time() + _JOB_SECONDS
    visits, done, size = list[Visit[Result]](), 0, min(_FIRST_JOB_ROWS, most_rows)
    while done < count and (not done or time.thread_time() < deadline):
        visits += ScanJob(splits, range(count)[done : done + size], visitor).run()
        done, size = done + size, min(4 * size, most_rows)
    size = max(1, min(done, most_rows))
    jobs = [
        ScanJob(splits, range(count)[at : at + size], visitor) for at in range(done, count, size)
    ]
    is_long = count - done >= _JOBS_FOR_WORKERS * done
    results = dict(LocalRunner(None if is_long else 1).run(label, jobs))
    return visits + [visit for position in sorted(results) for visit in results[position]]


def sharing_rows(splits: Sequence[Split]) -> list[list[Split]]:
    groups = defaultdict[int, list[Split]](list)
    for split in splits:
        groups[id(split.rows)].append(split)
    return list(groups.values())
