"""A mixture's examples, one by one."""

import copy
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..examples.arrays import IDS, flat_values
from ..examples.features import feature_schema
from ..system.errors import ModelError
from .blocks import BlockReader, Columns
from .failing_rows import count_failures, first_failures
from .interleaving import BLOCK
from .order import MixtureOrder
from .reader import Item, Reader, check_shard

ORIGIN = pa.schema({"task": pa.string(), "row": pa.int64()})
# Measured in source rows. Their ids take ten times as much as Python lists.
_BYTES_AT_ONCE = 2**23


class ExampleStream(Reader):
    """The iterator that `promptmix.stream` returns.

    Shard `(i, k)` gives the positions n from `start` on with `n % k == i`. Save and restore the
    position with `state_dict` and `load_state_dict`.

    Attributes:
        position: How far the stream has come, counted over all shards.
        failing_rows: How many examples so far replaced a row on which the template failed.
        too_long: How many were skipped so far, since no whole answer fits in `length`.
    """

    _PLACE = "position"

    def __init__(
        self,
        order: MixtureOrder,
        start: int = 0,
        shard: tuple[int, int] = (0, 1),
        limits: Mapping[str, int] | None = None,
    ) -> None:
        if start < 0:
            raise ValueError(f"start is {start}, but must be 0 or more")
        self._index, self._stride = check_shard(shard)
        self._limits, self.too_long = dict(limits or {}), 0
        if limits:
            order.format.check(limits)
        super().__init__(order.cut_to(self._limits) if limits else order, start)
        # How many examples to read together.
        fitting = max(1, int(_BYTES_AT_ONCE / order.example_bytes))
        self.chunk_size = min(BLOCK, order.format.most_at_once, fitting)
        self.failing_rows = 0

    def _restart(self, start: int) -> None:
        super()._restart(start)
        order = self.order
        # By member, the columns that its examples have after `task` and `row`.
        self.columns = {member: member.columns(order.text_only) for member in order.members}
        # This shard's first position, in the order's own count.
        self._first = start + (self._index - start) % self._stride - order.first_place
        self._chunk: tuple[int, list[Item], list[bool]] = (-1, [], [])

    @property
    def length(self) -> int | None:
        end = self.order.length
        return None if end is None else len(range(self._first, end, self._stride))

    @property
    def position(self) -> int:
        """Pass it as `start` to resume. Shards that have given equally many items agree on it."""
        position = self._start + self.consumed * self._stride
        if not (self.consumed or self._ended) or self.order.length is None:
            return position
        # The last round may have no example for this shard.
        end = max(self._start, self.order.first_place + self.order.length)
        return end if self._ended else min(position, end)

    def position_at(self, place: int, /, packing_version: int = 0) -> tuple[int, np.ndarray]:
        position, end = place - self.order.first_place, self.order.length
        return position if end is None else min(position, end), np.zeros(0, np.int64)

    def schema(self, columns: Columns | None = None) -> pa.Schema:
        """The columns that any of its examples have."""
        types = {"input_ids": IDS, "labels": IDS}
        for member in self.order.members:
            types |= {column.name: column.type for column in feature_schema(member.task)}
        names = set[str]().union(*(columns or self.columns).values())
        if attachment := self.order.format.attachment:
            names.add(attachment.column.name)
        return pa.schema([*ORIGIN, *((name, types[name]) for name in sorted(names))])

    def __next__(self) -> Item:
        skipped = 0
        # An example that is too long is empty. It keeps its position.
        while (item := super().__next__()).get("input_ids") == []:
            self.too_long, skipped = self.too_long + 1, skipped + 1
            if skipped > max(BLOCK, self.order.sizes.sum()):
                raise ModelError(f"No example fits in {self._limits['tokens']:,} tokens. Raise it.")
        return item

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"lengths": self._limits} if self._limits else {})

    def item(self, number: int) -> Item:
        size = self.chunk_size
        chunk, within = divmod(number, size)
        if self._chunk[0] != chunk:
            self._chunk = (-1, [], [])  # Frees it first.
            table = self._read(chunk * size, (chunk + 1) * size, self.columns)
            self._chunk = chunk, self._as_dicts(table), table["failure"].is_valid().to_pylist()
        self.failing_rows += self._chunk[2][within]
        return copy.copy(self._chunk[1][within])

    def table(self, start: int, stop: int, columns: Columns | None = None) -> pa.Table:
        """Items `start` to `stop`, or fewer if the stream ends. What a task lacks is null."""
        table = self._read(start, stop, columns or self.columns)
        self.failing_rows += count_failures(table)
        return table

    def _read(self, start: int, stop: int, columns: Columns) -> pa.Table:
        order, first, stride = self.order, self._first, self._stride
        positions = range(first + start * stride, first + stop * stride, stride)
        table = BlockReader(order, columns, self._limits).read(positions).table()
        order.warn_of_failures(first_failures(table))
        table = table.append_column("task", pa.array(order.names).take(table["member"]))
        if attachment := order.format.attachment:
            values = order.attachments(positions, table["row"].to_pylist())
            table = attachment.append(table, values, cut=False)
        return table

    def _as_dicts(self, table: pa.Table) -> list[Item]:
        keys = {member.task.name: ("task", "row", *own) for member, own in self.columns.items()}
        values = {name: _values(table[name]) for name in set[str]().union(*keys.values())}
        examples = [
            {key: values[key][place] for key in keys[task]}
            for place, task in enumerate(values["task"])
        ]
        if attachment := self.order.format.attachment:
            for example, value in zip(examples, table[attachment.column.name], strict=True):
                example[attachment.column.name] = np.array(value.values)
        return examples


def _values(column: pa.ChunkedArray) -> list[Any]:
    """As `to_pylist`. Very many ids share their Python ints, which takes a fifth of the memory."""
    if column.type != IDS or column.null_count or column.nbytes < _BYTES_AT_ONCE // 2:
        return list(column.to_pylist())
    values, offsets = flat_values(column)
    ids = values.to_numpy()
    least = ids.min(initial=0)
    ints = np.arange(least, ids.max(initial=0) + 1).astype(object)
    return [ints[ids[start:stop] - least].tolist() for start, stop in pairwise(offsets)]
