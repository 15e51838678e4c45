"""Scattered rows of Arrow files, read value by value.

Arrow spends about 50 µs on opening a batch, and in a large split each random row is in another.
Here a row costs one small read for each buffer of its columns, and nothing is mapped. The layout is
that of https://arrow.apache.org/docs/format/Columnar.html.
"""

import os
import struct
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import add, sub
from typing import Literal

import numpy as np
import pyarrow as pa

from ..json_columns import is_json
from .file import ArrowFile

# Takes a size and a position for each row, and returns those bytes, joined and verified.
_Read = Callable[[list[int], list[int]], bytes]

# The address of an empty buffer. Nothing is read from it, or what is read is ignored.
_ABSENT = 0
_MOST_OPEN_FILES = 32
# The bytes of an offset, by the type's id.
_TEXT = {pa.string().id: 4, pa.binary().id: 4, pa.large_string().id: 8, pa.large_binary().id: 8}
_NULL, _BOOLEAN, _STRUCT = pa.null().id, pa.bool_().id, pa.struct([]).id
_LISTS = {pa.list_(pa.null()).id: 4, pa.large_list(pa.null()).id: 8}
_CODES: dict[int, Literal["i", "q"]] = {4: "i", 8: "q"}


class Gatherer:
    def __init__(self, files: Sequence[ArrowFile], batches: Sequence[tuple[int, int]]) -> None:
        """`batches` has the file's number and the offset of each batch."""
        self._files, self._batches, self._fields = files, batches, list(files[0].schema)
        self._blocks = [file.blocks for file in files]
        counts = [_buffer_count(field.type) for field in self._fields]
        self.knows_types = None not in counts
        self._first_buffers = [0, *accumulate(count or 0 for count in counts)]
        # Where each buffer of each batch starts in its file, from the batch's first use on.
        self._addresses: dict[int, Sequence[int]] = {}

    def take(
        self, batches: list[int], rows: list[int], columns: Sequence[int]
    ) -> list[pa.RecordBatch]:
        """`batches` ascend, and each of `rows` counts from the start of its batch."""
        files = [self._batches[batch][0] for batch in batches]
        distinct = list(dict.fromkeys(files))
        if len(distinct) == 1:
            with self._files[files[0]].reading():
                return [self._take(files, batches, rows, columns)]
        if len(distinct) <= _MOST_OPEN_FILES:
            try:
                return [self._take(files, batches, rows, columns)]
            except (OSError, IndexError, ValueError):
                pass  # Halving finds the file that is at fault.
        half = files.index(distinct[len(distinct) // 2])
        first = self.take(batches[:half], rows[:half], columns)
        return first + self.take(batches[half:], rows[half:], columns)

    def _take(
        self, files: list[int], batches: list[int], rows: list[int], columns: Sequence[int]
    ) -> pa.RecordBatch:
        opened: dict[int, int] = {}
        try:
            for file in dict.fromkeys(files):
                opened[file] = self._blocks[file].open()
            for batch in set(batches).difference(self._addresses):
                file, offset = self._batches[batch]
                header = self._files[file].header(opened[file], offset)
                self._addresses[batch] = _locate_buffers(header, offset)
            bounds = pairwise([*map(files.index, opened), len(files)])
            runs = [
                (self._blocks[file].read_many, opened[file], slice(*own))
                for file, own in zip(opened, bounds, strict=True)
            ]

            def read(sizes: list[int], places: list[int]) -> bytes:
                return b"".join([many(file, sizes[own], places[own]) for many, file, own in runs])

            buffers = list(zip(*map(self._addresses.__getitem__, batches), strict=True))
            fields, ones = [self._fields[n] for n in columns], [1] * len(rows)
            arrays = [
                _Column(read, buffers[self._first_buffers[n] :]).read(field.type, rows, ones)
                for n, field in zip(columns, fields, strict=True)
            ]
            return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))
        finally:
            for descriptor in opened.values():
                os.close(descriptor)


class _Column:
    """Goes through a column's buffers in the file's order. Each has one address for each row.

    It works on lists, since a call to NumPy costs as much as reading a few rows.
    """

    def __init__(self, read: _Read, buffers: Sequence[Sequence[int]]) -> None:
        self._read, self._buffers = read, iter(buffers)

    def read(self, kind: pa.DataType, starts: list[int], counts: list[int]) -> pa.Array:
        """For each row, `counts` values from `starts`: one, or within a list all its items."""
        if is_json(kind):
            return kind.wrap_array(self.read(kind.storage_type, starts, counts))
        if (code := kind.id) == _NULL:
            return pa.nulls(sum(counts))
        valid, children = next(self._buffers), None
        buffers = [self._bits(valid, starts, counts) if any(valid) else None]
        if width := _TEXT.get(code):
            offsets, firsts, lengths = self._offsets(width, starts, counts)
            buffers += [offsets, self._values(1, firsts, lengths)]
        elif width := _LISTS.get(code):
            offsets, firsts, lengths = self._offsets(width, starts, counts)
            buffers.append(offsets)
            children = [self.read(kind.value_type, firsts, lengths)]
        elif code == _STRUCT:
            children = [self.read(field.type, starts, counts) for field in kind]
        elif code == _BOOLEAN:
            buffers.append(self._bits(next(self._buffers), starts, counts))
        else:
            buffers.append(self._values(kind.byte_width, starts, counts))
        return pa.Array.from_buffers(kind, sum(counts), buffers, children=children)

    def _values(self, width: int, starts: list[int], counts: list[int]) -> pa.Buffer:
        places = list(map(add, next(self._buffers), [width * start for start in starts]))
        return pa.py_buffer(self._read([width * count for count in counts], places))

    def _offsets(
        self, width: int, starts: list[int], counts: list[int]
    ) -> tuple[pa.Buffer, list[int], list[int]]:
        """The offsets for the result, and the start and length of each row's child values."""
        content, code = self._values(width, starts, [n + 1 for n in counts]), _CODES[width]
        stored = memoryview(content).cast(code).tolist()
        if counts.count(1) == len(counts):  # Always, outside a list.
            firsts = stored[::2]
            lengths = totals = list(map(sub, stored[1::2], firsts))
        else:
            bounds = pairwise(accumulate((count + 1 for count in counts), initial=0))
            rows = [stored[start:stop] for start, stop in bounds]
            firsts = [row[0] if len(row) > 1 else 0 for row in rows]
            totals = [row[-1] - row[0] for row in rows]
            lengths = [length for row in rows for length in map(sub, row[1:], row)]
        if min(lengths, default=0) < 0:
            raise pa.ArrowInvalid("its offsets decrease")
        if sum(totals) >> (8 * width - 1):
            raise pa.ArrowCapacityError("One column of these rows is over 2 GB. Take fewer.")
        return pa.py_buffer(array(code, accumulate(lengths, initial=0))), firsts, totals

    def _bits(self, *by_row: Sequence[int]) -> pa.Buffer:
        """Reads a bitmap. An absent one, such as validity in a batch without nulls, is all ones."""
        addresses, starts, counts = np.array(by_row, np.int64)
        absent, skipped = addresses == _ABSENT, starts % 8
        sizes = (skipped + counts + 7) // 8
        content = self._read(sizes.tolist(), (addresses + starts // 8).tolist())
        bits = np.unpackbits(np.frombuffer(content, np.uint8), bitorder="little")
        moves = 8 * (sizes.cumsum() - sizes) + skipped - (counts.cumsum() - counts)
        chosen = bits[np.arange(counts.sum()) + moves.repeat(counts)] | absent.repeat(counts)
        return pa.py_buffer(np.packbits(chosen, bitorder="little"))


def _buffer_count(kind: pa.DataType) -> int | None:
    """The number of buffers, with the children's. None if `_Column` cannot read the type."""
    if is_json(kind):
        return _buffer_count(kind.storage_type)
    if kind.id in _LISTS or pa.types.is_struct(kind):
        counts = [_buffer_count(kind.field(n).type) for n in range(kind.num_fields)]
        return None if None in counts else kind.num_buffers + sum(filter(None, counts))
    if pa.types.is_null(kind):
        return 0
    return kind.num_buffers if pa.types.is_primitive(kind) or kind.id in _TEXT else None


def _locate_buffers(header: bytes, offset: int) -> Sequence[int]:
    """The buffers' addresses, from the batch's header: a FlatBuffer as in Arrow's Message.fbs."""

    def follow(place: int) -> int:
        return place + int(struct.unpack_from("<I", header, place)[0])

    def third_field(table: int) -> int:
        fields = table - struct.unpack_from("<i", header, table)[0]
        return follow(table + struct.unpack_from("<H", header, fields + 8)[0])

    try:
        # Message.header is a RecordBatch, whose buffers are a vector of (offset, length).
        vector = third_field(third_field(follow(8)))
        (count,) = struct.unpack_from("<I", header, vector)
        pairs = struct.iter_unpack("<qq", header[vector + 4 : vector + 4 + 16 * count])
    except struct.error:
        raise pa.ArrowInvalid("a batch has no header") from None
    return [offset + len(header) + start if length else _ABSENT for start, length in pairs]
