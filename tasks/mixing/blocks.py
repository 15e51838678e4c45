"""The examples at a run of a mixture's positions, read together and in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.kinds.base import Format
from ..examples.lazy import Request, take_all
from ..examples.row_batches import BYTES_AT_ONCE
from ..prompts.conversation import Conversation
from ..sources.arrow.reader import equal_runs
from .failing_rows import ROW_ERRORS, advising_to_skip, take_skipping
from .member import Member
from .order import MixtureOrder

Columns = Mapping[Member, Sequence[str]]


@dataclass(frozen=True)
class Block:
    # Each example once, however often it occurs. A column that its task lacks is null. It also has
    # its `member`, its `number` among all the mixture's examples and, if it stands in for a failing
    # row, that row's `failure`.
    examples: pa.Table
    # For each position, its example.
    places: np.ndarray

    def table(self) -> pa.Table:
        """An example for each position."""
        return self.examples.take(self.places)

    @property
    def members(self) -> np.ndarray:
        return np.asarray(self.examples["member"].to_numpy()[self.places])

    def sizes(self, columns: Iterable[str]) -> np.ndarray:
        """For each position, the length in each of `columns`."""
        lengths = [pc.list_value_length(self.examples[name]).to_numpy() for name in columns]
        return np.asarray(np.stack(lengths, axis=1)[self.places], np.int64)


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
        self.order, self._limits = order, limits or {}
        self._advice = advising_to_skip if offers_skipping else nullcontext
        # The number of each member's first example.
        self._starts = np.cumsum(order.sizes) - order.sizes
        self._bytes = np.array([member.split.example_bytes for member in order.members])
        self._columns, self._by_format = [], defaultdict[Format, list[int]](list)
        for place, member in enumerate(order.members):
            own = columns[member] if isinstance(columns, Mapping) else columns
            self._columns.append(tuple(member.lazy.format.uncut_columns(own)))
            self._by_format[member.lazy.format].append(place)

    def read(self, positions: range, known: Block | None = None) -> Block:
        """Stops where the stream ends. Examples that `known` has are not made again."""
        members, indices = self.order.locate(positions)
        wanted = self._starts[members] + indices
        tables = [known.examples] if known else []
        missing = np.setdiff1d(wanted, known.examples["number"].to_numpy() if known else [])
        for format, own in self._by_format.items():
            numbers = missing[np.isin(self._members_of(missing), own)]
            pieces = np.cumsum(self._bytes[self._members_of(numbers)]) // BYTES_AT_ONCE
            tables += [self._make(format, numbers[piece]) for _, piece in equal_runs(pieces)]
        examples = _stack(tables)
        numbers = examples["number"].to_numpy()
        ascending = np.argsort(numbers)
        return Block(examples, ascending[numbers[ascending].searchsorted(wanted)])

    def _members_of(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self._starts.searchsorted(numbers, side="right") - 1)

    def _make(self, format: Format, numbers: np.ndarray) -> pa.Table:
        members = self._members_of(numbers)
        indices = numbers - self._starts[members]
        requests = [
            Request(self.order.members[member].split, indices[own], self._columns[member])
            for member, own in equal_runs(members)
        ]
        tables, failures = self._take(requests)
        uncut = _stack([t.select(r.columns) for t, r in zip(tables, requests, strict=True)])

        def conversations(places: np.ndarray) -> list[Conversation]:
            rows, found = uncut["row"].take(places).to_pylist(), []
            for member, own in equal_runs(members[places]):
                found += self.order.members[member].lazy.conversations(rows[own])
            return found

        return (
            format.cut(uncut, self._limits, conversations)
            .append_column("member", pa.array(members))
            .append_column("number", pa.array(numbers))
            .append_column("failure", pa.array(failures or [None] * len(numbers), pa.string()))
        )

    def _take(self, requests: list[Request]) -> tuple[list[pa.Table], list[str | None]]:
        """A table for each request and, if any row failed, a failure or None for each example."""
        failures: list[str | None] = []
        with suppress(*ROW_ERRORS) if self.order.skips_failing_rows else self._advice():
            return take_all(requests), failures
        return [take_skipping(request, failures) for request in requests], failures


def _stack(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default").combine_chunks()
