"""The examples at a run of a mixture's positions, read together and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.index.batches import BYTES_AT_ONCE
from ..examples.kinds.base import Format
from ..examples.lazy import Request, take_all
from ..prompts.conversation import Conversation
from .failing_rows import ROW_ERRORS, advising_to_skip, take_skipping
from .member import Member
from .order import MixtureOrder

Columns = Mapping[Member, Sequence[str]]


@dataclass(frozen=True)
class Block:
    positions: range
    # Each example once, however often it occurs. A column that its task lacks is null, and
    # `replaced` marks those that stand in for a failing row.
    examples: pa.Table
    # For each of those, its number among all the mixture's examples.
    numbers: np.ndarray
    # For each position: its example, and its member.
    places: np.ndarray
    members: np.ndarray
    # By task, why a row was skipped.
    failures: dict[str, str]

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
        columns: Columns | Sequence[str],
        limits: Mapping[str, int] | None = None,
        *,
        offers_skipping: bool = True,
    ) -> None:
        """With `limits`, examples are truncated as soon as they are made, which saves memory."""
        self._order, self._limits = order, limits
        self._advice = advising_to_skip if offers_skipping else nullcontext
        if not isinstance(columns, Mapping):
            columns = dict.fromkeys(order.members, columns)
        self._uncut = {m: tuple(m.lazy.format.uncut_columns(own)) for m, own in columns.items()}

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
        failures = dict(known.failures) if known else {}
        tables, made = ([known.examples], [known.numbers]) if known else ([], [])
        for piece in _pieces(parts):
            by_format = defaultdict[Format, list[tuple[_Part, pa.Table]]](list)
            for part, table in zip(piece, self._take(piece, replaced, failures), strict=True):
                member = part.member
                by_format[member.lazy.format].append((part, table.select(self._uncut[member])))
            for format, group in by_format.items():
                table = _stack([table for _, table in group])
                table = format.cut(table, self._limits or {}, partial(_conversations, group))
                own = np.concatenate([p.first + np.arange(len(p.indices)) for p, _ in group])
                tables.append(table.append_column("replaced", pa.array(replaced[own])))
                made.append(distinct[own])
        numbers = np.concatenate(made)
        ascending = np.argsort(numbers)
        places = ascending[numbers[ascending].searchsorted(wanted)]
        return Block(positions, _stack(tables), numbers, places, members, failures)

    def _take(
        self, parts: list[_Part], replaced: np.ndarray, failures: dict[str, str]
    ) -> list[pa.Table]:
        requests = [Request(p.member.split, p.indices, self._uncut[p.member]) for p in parts]
        if not self._order.skips_failing_rows:
            with self._advice():
                return take_all(requests)
        with suppress(*ROW_ERRORS):
            return take_all(requests)
        tables = []
        for (member, indices, first), request in zip(parts, requests, strict=True):
            errors: dict[int, str] = {}
            tables.append(take_skipping(*request, errors))
            for index, error in errors.items():
                replaced[first + indices.searchsorted(index)] = True
                failures.setdefault(member.task.name, error)
        return tables


class FirstExamples:
    """Gives the first n examples for any n, and makes none of them twice."""

    def __init__(self, reader: BlockReader) -> None:
        self._reader = reader
        self._block: Block | None = None

    def __call__(self, count: int) -> Block:
        if self._block is None or len(self._block.places) != count:
            self._block = self._reader.read(range(count), self._block)
        return self._block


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
