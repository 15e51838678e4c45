"""Reads a few examples from each of many shards, as a shuffled mixture asks for them.

Mapping a shard and parsing its index costs ten times as much as reading an example, and from a cold
disk fetches megabytes. So where a shard's buffers lie is noted once, and then only the wanted bytes
are read.
"""

import mmap
import os
from array import array
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from operator import sub
from typing import NamedTuple

import pyarrow as pa

from ..checked_file import CheckedFile
from ..sources.mapped_file import MappedFile
from .shards import UnreadableShardError, unchecked_table

_OFFSET_BYTES = 4
# Reading this many extra offsets is cheaper than another read call.
_OFFSETS_WORTH_A_READ = 1024

# The start and stop of each run of items, in ascending order. No run is empty.
_Runs = list[tuple[int, int]]


class ScatteredReader:
    """Reads one split's shards, whose columns hold no nulls. `file(n)` gives shard n."""

    def __init__(self, file: Callable[[int], CheckedFile]) -> None:
        self._file = file
        self._layouts: dict[int, _Layout] = {}
        self._types: dict[str, pa.DataType] = {}

    def read(self, wanted: Mapping[int, list[int]], columns: Sequence[str] | None) -> pa.Table:
        """`wanted` has, by shard, the positions of some examples in it."""
        if not self._types:
            self._layout(next(iter(wanted), 0))
        gathered = {name: _gatherer(self._types[name]) for name in columns or self._types}
        for shard, positions in wanted.items():
            file, buffers = self._layout(shard)
            try:
                descriptor = file.open()
                try:
                    runs = _runs(positions)
                    for name, column in gathered.items():
                        column.add(file, descriptor, buffers[name], runs)
                finally:
                    os.close(descriptor)
            except (OSError, ValueError) as error:
                raise UnreadableShardError(file.path, error) from None
        return pa.Table.from_arrays([column.array() for column in gathered.values()], [*gathered])

    def forget(self, shard: int) -> None:
        self._layouts.pop(shard, None)

    def _layout(self, shard: int) -> "_Layout":
        if shard not in self._layouts:
            file = self._file(shard)
            try:
                with file.path.open("rb", buffering=0) as opened:
                    file.recognise(opened.fileno())
                    mapped = mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)
                    mapped.madvise(mmap.MADV_RANDOM)
                    content = pa.py_buffer(mapped)
                    table = unchecked_table(MappedFile(file, opened.fileno(), content))
            except (OSError, ValueError) as error:
                raise UnreadableShardError(file.path, error) from None
            self._types = dict(zip(table.column_names, table.schema.types, strict=True))
            self._layouts[shard] = _Layout(
                file, {name: _positions(table[name], content.address) for name in self._types}
            )
        return self._layouts[shard]


class _Layout(NamedTuple):
    file: CheckedFile
    # By column, the position in the file of each buffer, from the outermost list to the values.
    buffers: dict[str, list[int]]


def _positions(column: pa.ChunkedArray, base: int) -> list[int]:
    """A shard is written in one piece, so a column has at most one chunk."""
    buffers = (part for chunk in column.chunks for part in chunk.buffers() if part is not None)
    return [part.address - base if part.size else 0 for part in buffers]


def _runs(positions: list[int]) -> _Runs:
    """Groups consecutive positions into runs, so that each run is one read."""
    runs = []
    start = stop = positions[0]
    for position in positions:
        if position != stop:
            runs.append((start, stop))
            start = position
        stop = position + 1
    runs.append((start, stop))
    return runs


class _Numbers:
    def __init__(self, kind: pa.DataType) -> None:
        self._kind, self._width = kind, kind.byte_width
        self._pieces: list[bytes] = []

    def add(self, file: CheckedFile, descriptor: int, buffers: list[int], runs: _Runs) -> None:
        base, width = buffers[0], self._width
        if len(runs) == 1:
            start, stop = runs[0]
            self._pieces.append(file.read(descriptor, width * (stop - start), base + width * start))
        else:
            sizes = [width * (stop - start) for start, stop in runs]
            positions = [base + width * start for start, _ in runs]
            self._pieces.append(file.read_many(descriptor, sizes, positions))

    def array(self) -> pa.Array:
        data = pa.py_buffer(b"".join(self._pieces))
        return pa.Array.from_buffers(self._kind, data.size // self._width, [None, data])


class _Lists:
    """Gathers a column of lists. A string is read as a list of bytes."""

    def __init__(self, kind: pa.DataType) -> None:
        self._kind, self._is_text = kind, pa.types.is_string(kind)
        self._items = _gatherer(pa.uint8() if self._is_text else kind.value_type)
        self._lengths = [0]

    def add(self, file: CheckedFile, descriptor: int, buffers: list[int], runs: _Runs) -> None:
        first, last = runs[0][0], runs[-1][1]
        if len(runs) > 1 and last - first > _OFFSETS_WORTH_A_READ * len(runs):
            for run in runs:
                self.add(file, descriptor, buffers, [run])
            return
        size, position = _OFFSET_BYTES * (last - first + 1), buffers[0] + _OFFSET_BYTES * first
        offsets = memoryview(file.read(descriptor, size, position)).cast("i")
        lengths, items = self._lengths, []
        for start, stop in runs:
            begin, end = offsets[start - first], offsets[stop - first]
            if stop - start == 1:  # Nearly always.
                lengths.append(end - begin)
            else:
                own = offsets[start - first : stop - first + 1]
                lengths += map(sub, own[1:], own)
            if begin < end:
                items.append((begin, end))
        if items:
            self._items.add(file, descriptor, buffers[1:], items)

    def array(self) -> pa.Array:
        offsets = pa.py_buffer(array("i", accumulate(self._lengths)))
        size, items = len(self._lengths) - 1, self._items.array()
        if self._is_text:
            return pa.Array.from_buffers(self._kind, size, [None, offsets, items.buffers()[1]])
        return pa.Array.from_buffers(self._kind, size, [None, offsets], children=[items])


def _gatherer(kind: pa.DataType) -> _Numbers | _Lists:
    return _Numbers(kind) if pa.types.is_primitive(kind) else _Lists(kind)
