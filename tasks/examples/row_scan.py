"""One pass over a split's rows for all its templates, to learn what becomes of each row."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import SourceError
from ..jobs import LocalRunner
from ..prompts.column_tests import ColumnTests
from ..prompts.proof import KeepProof
from ..prompts.renderer import DROPPED, FAILED
from ..prompts.rows import RowBatch, match_columns
from .text import read_batch

if TYPE_CHECKING:
    from ..sources import Rows
    from .lazy import LazySplit

# Bytes of source rows that Arrow searches at once, and that become Python values at once.
_SEARCHED_BYTES = 2**25
_RENDERED_BYTES = 2**22
_SEARCHED_ROWS = 2**16
_RENDERED_ROWS = 2**11
# After this much CPU time, the rest of a scan is split into jobs that each take about as long.
_JOB_SECONDS = 1.0
# With fewer jobs, starting worker processes costs more than it saves.
_JOBS_FOR_WORKERS = 8


class Outcomes(NamedTuple):
    # Ascending.
    rows: np.ndarray
    # As `Renderer.outcomes` gives them.
    outcomes: np.ndarray


def scan_rows(splits: Sequence[LazySplit], *, every_row: bool) -> list[Outcomes]:
    """The outcomes of the rows of splits that share a source.

    Without `every_row`, it lists only rows that are dropped, are seen to fail or are used in part.
    """
    if not splits:
        return []
    count, deadline = len(splits[0].rows), time.thread_time() + _JOB_SECONDS
    parts, done = [[_join([])] * len(splits)], 0
    for done, part in _Scan(splits, range(count), every_row).steps():  # noqa: B007
        parts.append(part)
        if time.thread_time() > deadline:
            break
    starts = range(done, count, max(done, 1))
    jobs = [_Scan(splits, range(start, min(start + done, count)), every_row) for start in starts]
    runner = LocalRunner(None if len(jobs) >= _JOBS_FOR_WORKERS else 1)
    results = dict(runner.run(f"Indexing {splits[0].task.dataset.label}", jobs))
    parts += [results[number] for number in range(len(jobs))]
    return [_join(own) for own in zip(*parts, strict=True)]


@dataclass(frozen=True)
class _Scan:
    splits: Sequence[LazySplit]
    numbers: range
    every_row: bool

    @property
    def weight(self) -> int:
        return len(self.numbers)

    def run(self) -> list[Outcomes]:
        return [_join(own) for own in zip(*(part for _, part in self.steps()), strict=True)]

    def steps(self) -> Iterator[tuple[int, list[Outcomes]]]:
        """Each run of rows in turn: where it ends, and its outcomes for each split."""
        rows = self.splits[0].rows
        schema = rows.read(0, 0).schema
        proofs = [KeepProof(split.maker.renderer, schema) for split in self.splits]
        in_order = cache(lambda numbers: np.array(sorted(numbers), np.int64))
        left_out = [in_order(split.maker.left_out) for split in self.splits]
        size = max(1, min(_SEARCHED_ROWS, _SEARCHED_BYTES // rows.row_bytes))
        for start in self.numbers[::size]:
            stop = min(start + size, self.numbers.stop)
            suspects = self._suspects(proofs, start, stop)
            for own, numbers in zip(suspects, left_out, strict=True):
                first, last = np.searchsorted(numbers, [start, stop])
                own[numbers[first:last] - start] = True
            places = np.flatnonzero(suspects.any(axis=0))
            for at in range(0, len(places), _RENDERED_ROWS):
                some, later = places[at : at + _RENDERED_ROWS], at + _RENDERED_ROWS
                end = start + int(places[later]) if later < len(places) else stop
                yield end, self._render(self.splits, start + some, suspects[:, some])
            if not len(places):
                yield stop, [_join([])] * len(self.splits)

    def _suspects(self, proofs: list[KeepProof], start: int, stop: int) -> np.ndarray:
        """For each split and row, whether it must be rendered."""
        suspects = np.ones((len(proofs), stop - start), bool)
        tests = ColumnTests(lambda name: self.splits[0].rows.read(start, stop, [name])[name])
        for place, proof in enumerate(() if self.every_row else proofs):
            with suppress(SourceError):  # Rendering finds the row that cannot be read.
                suspects[place] = proof.suspects(tests)
        return suspects

    def _render(
        self, splits: Sequence[LazySplit], numbers: np.ndarray, suspects: np.ndarray
    ) -> list[Outcomes]:
        """The rows' outcomes. A batch that is too large or cannot be read is split in half."""
        rows, asking = splits[0].rows, compress(splits, map(np.any, suspects))
        names = frozenset[str]().union(*(split.maker.renderer.deciding_names for split in asking))
        with suppress(SourceError):
            columns = match_columns(names, rows.columns).values()
            if len(numbers) == 1 or _bytes(rows, numbers, columns) <= _RENDERED_BYTES:
                batch = read_batch(rows, numbers.tolist(), names)
                return [
                    self._outcomes(split, numbers[own], batch, own)
                    for split, own in zip(splits, suspects, strict=True)
                ]
        if half := len(numbers) // 2:
            halves = (slice(half), slice(half, None))
            parts = [self._render(splits, numbers[each], suspects[:, each]) for each in halves]
            return [_join(own) for own in zip(*parts, strict=True)]
        if len(splits) == 1:
            return [Outcomes(numbers, np.array([FAILED]))]
        # The bad value may be in a column that only some templates read.
        return [
            self._render([split], numbers, own[None])[0]
            for split, own in zip(splits, suspects, strict=True)
        ]

    def _outcomes(
        self, split: LazySplit, numbers: np.ndarray, batch: RowBatch, own: np.ndarray
    ) -> Outcomes:
        found = split.maker.renderer.outcomes(batch, split.maker.left_out, own.tolist())
        outcomes = np.fromiter(found, np.int64, len(numbers))
        wanted = self.every_row | (outcomes == DROPPED) | (outcomes == FAILED)
        if split.task.prompt.shape:
            wanted |= outcomes > 0
        return Outcomes(numbers[wanted], outcomes[wanted])


def _bytes(rows: Rows, numbers: np.ndarray, columns: Iterable[str]) -> int:
    """The size of all rows from the first of `numbers` to the last, without copying them."""
    return int(rows.read(int(numbers[0]), int(numbers[-1]) + 1, columns).nbytes)


def _join(parts: Sequence[Outcomes]) -> Outcomes:
    nothing = np.empty(0, np.int64)
    return Outcomes(*map(np.concatenate, zip((nothing, nothing), *parts, strict=True)))
