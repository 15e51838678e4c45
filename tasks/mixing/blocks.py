"""The examples at a run of a mixture's positions, read together and in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import SourceError, TemplateError
from ..examples.formats import Format
from ..examples.index.batches import BYTES_AT_ONCE
from ..examples.lazy import Request, take_all
from ..prompts.conversation import Conversation
from .faults import Report, with_skip_advice
from .member import Member
from .order import MixtureOrder

# If this many consecutive rows fail, the template is at fault and not the data.
_MOST_FAILING_NEIGHBOURS = 100
_TRIED_ROWS = 256


@dataclass(frozen=True)
class Block:
    # Each example once, however often it occurs. A column that its task lacks is null.
    examples: pa.Table
    # For each of those: its number among all the mixture's examples, and whether it stands in for
    # a failing row.
    numbers: np.ndarray
    stands_in: np.ndarray
    # For each position: its example, and its member.
    places: np.ndarray
    members: np.ndarray
    report: Report

    @property
    def replaced(self) -> np.ndarray:
        """For each position, whether its example stands in for a failing row."""
        return np.asarray(self.stands_in[self.places])

    def table(self) -> pa.Table:
        """An example for each position."""
        return self.examples.take(self.places)

    def sizes(self, columns: Iterable[str]) -> np.ndarray:
        """For each position, the length in each of `columns`."""
        return np.asarray(sizes_of(self.examples, columns)[self.places])


def sizes_of(examples: pa.Table, columns: Iterable[str]) -> np.ndarray:
    lengths = [pc.list_value_length(examples[name]).to_numpy() for name in columns]
    return np.stack(lengths, axis=1).astype(np.int64)


class _Part(NamedTuple):
    member: Member
    indices: np.ndarray
    # Where its examples start among the distinct ones of the block.
    first: int


class BlockReader:
    def __init__(
        self,
        order: MixtureOrder,
        columns: Callable[[Member], Sequence[str]] | Sequence[str],
        limits: Mapping[str, int] | None = None,
    ) -> None:
        """With `limits`, examples are truncated as soon as they are made, which saves memory."""
        self._order, self._limits = order, limits
        self._columns = {
            m: tuple(columns(m) if callable(columns) else columns) for m in order.members
        }
        self._uncut = {m: m.lazy.format.uncut_columns(own) for m, own in self._columns.items()}

    def read(self, positions: range, known: Block | None = None) -> Block:
        """Stops where the stream ends. Examples that `known` has are not made again."""
        stop = min(positions.stop, self._order.length or positions.stop)
        positions = range(positions.start, stop, positions.step)
        members, indices = self._order.locate(positions)
        ends = np.cumsum(self._order.sizes)
        starts = ends - self._order.sizes
        wanted = starts[members] + indices
        distinct = np.setdiff1d(wanted, known.numbers) if known else np.unique(wanted)
        bounds = [0, *distinct.searchsorted(ends).tolist()]
        parts = [
            _Part(member, distinct[first:stop] - start, first)
            for member, start, first, stop in zip(
                self._order.members, starts, bounds[:-1], bounds[1:], strict=True
            )
            if first < stop
        ]
        replaced = np.zeros(len(distinct), bool)
        failures = dict(known.report.failures) if known else {}
        tables, stacked = [known.examples] if known else [], [np.zeros(0, np.int64)]
        for piece in _pieces(parts):
            by_format = defaultdict[Format, list[tuple[_Part, pa.Table]]](list)
            for part, table in zip(piece, self._take(piece, replaced, failures), strict=True):
                member = part.member
                by_format[member.lazy.format].append((part, table.select(self._uncut[member])))
            for format, group in by_format.items():
                table = _stack([table for _, table in group])
                tables.append(format.cut(table, self._limits or {}, partial(_conversations, group)))
                stacked += [np.arange(p.first, p.first + len(p.indices)) for p, _ in group]
        made = np.concatenate(stacked)
        numbers, stands_in = distinct[made], replaced[made]
        if known:
            numbers = np.concatenate([known.numbers, numbers])
            stands_in = np.concatenate([known.stands_in, stands_in])
        ascending = np.argsort(numbers)
        places = ascending[numbers[ascending].searchsorted(wanted)]
        report = Report(positions, failures)
        return Block(_stack(tables), numbers, stands_in, places, members, report)

    def _take(
        self, parts: list[_Part], replaced: np.ndarray, failures: dict[str, str]
    ) -> list[pa.Table]:
        try:
            return take_all([self._request(part.member, part.indices) for part in parts])
        except (TemplateError, SourceError) as error:
            if self._order.skips_failing_rows is None:
                raise
            if not self._order.skips_failing_rows:
                raise with_skip_advice(error) from None
            if len(parts) > 1:
                return [self._take([part], replaced, failures)[0] for part in parts]
            member, indices, first = parts[0]
            if (half := len(indices) // 2) > 0:
                halves = [
                    _Part(member, indices[:half], first),
                    _Part(member, indices[half:], first + half),
                ]
                return [_stack([self._take([part], replaced, failures)[0] for part in halves])]
            replaced[first] = True
            failures.setdefault(member.task.name, str(error))
            return [self._next_that_works(member, int(indices[0]), error)]

    def _next_that_works(self, member: Member, index: int, error: Exception) -> pa.Table:
        for later in range(index + 1, index + _MOST_FAILING_NEIGHBOURS):
            with suppress(TemplateError, SourceError):
                return take_all([self._request(member, np.array([later % len(member.split)]))])[0]
        raise type(error)(f"{error} The rows after it fail too, so it cannot be skipped.") from None

    def _request(self, member: Member, indices: np.ndarray) -> Request:
        return Request(member.split, indices, tuple(self._uncut[member]))


class FirstExamples:
    """Gives the first n examples for any n, and makes none of them twice."""

    def __init__(self, reader: BlockReader) -> None:
        self._reader = reader
        self._block: Block | None = None

    def __call__(self, count: int) -> Block:
        if self._block is None or len(self._block.places) != count:
            self._block = self._reader.read(range(count), self._block)
        return self._block


def try_sample(order: MixtureOrder) -> None:
    """Renders a sample of each task's rows, so that a frequent failure stops a run at its start."""
    for member in order.members:
        if member.stored is None and not order.skips_failing_rows:
            lazy = member.lazy
            count = min(len(lazy), _TRIED_ROWS, max(1, BYTES_AT_ONCE // lazy.example_bytes))
            rows = lazy.kept.rows(np.linspace(0, len(lazy) - 1, count).astype(np.int64))
            try:
                lazy.of_rows(rows, ["row"])
            except (TemplateError, SourceError) as error:
                raise with_skip_advice(error) from None


def _conversations(group: list[tuple[_Part, pa.Table]], places: np.ndarray) -> list[Conversation]:
    """The conversations at ascending `places` in the concatenation of the group's tables."""
    conversations, start = [], 0
    for part, table in group:
        first, stop = places.searchsorted([start, start + len(table)])
        if first < stop:
            rows = table["row"].take(places[first:stop] - start).to_pylist()
            conversations += part.member.lazy.conversations(rows)
        start += len(table)
    return conversations


def _pieces(parts: list[_Part]) -> Iterator[list[_Part]]:
    """Splits `parts` into pieces of about BYTES_AT_ONCE each."""
    piece, size = [], 0
    for member, indices, first in parts:
        each = member.split.example_bytes
        step = max(1, BYTES_AT_ONCE // each)
        for start in range(0, len(indices), step):
            piece.append(_Part(member, indices[start : start + step], first + start))
            size += each * len(piece[-1].indices)
            if size >= BYTES_AT_ONCE:
                yield piece
                piece, size = [], 0
    if piece:
        yield piece


def _stack(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default").combine_chunks()
