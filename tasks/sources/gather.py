"""Scattered rows of an Arrow file, read value by value.

Arrow spends about 50 µs on opening a batch, and in a large split each random row is in another.
Here a row costs one small read for each buffer of its columns, and nothing is mapped. The layout is
that of https://arrow.apache.org/docs/format/Columnar.html.
"""

import os
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from .arrow_file import ArrowFile
from .json_columns import is_json

# Takes a size and a position, and returns those bytes after verifying their checksum.
_Read = Callable[[int, int], bytes]

_ABSENT = -1
# The bytes of an offset, by the type's id.
_TEXT = {pa.string().id: 4, pa.binary().id: 4, pa.large_string().id: 8, pa.large_binary().id: 8}
_LISTS = {pa.list_(pa.null()).id: 4, pa.large_list(pa.null()).id: 8}


class Gatherer:
    def __init__(self, file: ArrowFile, schema: pa.Schema) -> None:
        self._file, self._types = file, schema.types
        counts = list(map(_buffer_count, self._types))
        self.knows_types = None not in counts
        self._first_buffers = [0, *accumulate(count or 0 for count in counts)]
        # Where each buffer of each batch starts in the file, from the batch's first use on.
        self._addresses = np.zeros((len(file.offsets), self._first_buffers[-1]), np.int64)
        self._located = np.zeros(len(file.offsets), bool)

    def take(self, batches: np.ndarray, rows: np.ndarray, columns: Iterable[int]) -> list[pa.Array]:
        """Each of `rows` counts from the start of its batch."""
        descriptor = self._file.blocks.open()
        read = partial(self._file.blocks.read, descriptor)
        try:
            for batch in set(batches[~self._located[batches]].tolist()):
                self._addresses[batch] = _locate_buffers(read, self._file.offsets[batch])
                self._located[batch] = True
            buffers, ones = self._addresses[batches].T, np.ones_like(rows)
            return [
                _Column(read, buffers[self._first_buffers[n] :]).read(self._types[n], rows, ones)
                for n in columns
            ]
        finally:
            os.close(descriptor)


class _Column:
    """Goes through a column's buffers in the file's order. Each has one address for each row."""

    def __init__(self, read: _Read, buffers: np.ndarray) -> None:
        self._read, self._buffers = read, iter(buffers)

    def read(self, kind: pa.DataType, starts: np.ndarray, counts: np.ndarray) -> pa.Array:
        """For each row, `counts` values from `starts`: one, or within a list all its items."""
        if is_json(kind):
            return kind.wrap_array(self.read(kind.storage_type, starts, counts))
        length = int(counts.sum())
        if pa.types.is_null(kind):
            return pa.nulls(length)
        valid, children = next(self._buffers), None
        buffers = [self._bits(valid, starts, counts) if valid.max() != _ABSENT else None]
        if width := _TEXT.get(kind.id):
            offsets, starts, counts = self._offsets(width, starts, counts)
            buffers += [offsets, self._bytes(next(self._buffers) + starts, counts)]
        elif width := _LISTS.get(kind.id):
            offsets, starts, counts = self._offsets(width, starts, counts)
            buffers.append(offsets)
            children = [self.read(kind.value_type, starts, counts)]
        elif pa.types.is_struct(kind):
            children = [self.read(field.type, starts, counts) for field in kind]
        elif pa.types.is_boolean(kind):
            buffers.append(self._bits(next(self._buffers), starts, counts))
        else:
            width = kind.byte_width
            buffers.append(self._bytes(next(self._buffers) + starts * width, counts * width))
        return pa.Array.from_buffers(kind, length, buffers, children=children)

    def _bytes(self, addresses: np.ndarray, sizes: np.ndarray) -> pa.Buffer:
        # An empty buffer has no address, and nothing is read from it.
        places = np.maximum(addresses, 0).tolist()
        return pa.py_buffer(b"".join(map(self._read, sizes.tolist(), places)))

    def _offsets(
        self, width: int, starts: np.ndarray, counts: np.ndarray
    ) -> tuple[pa.Buffer, np.ndarray, np.ndarray]:
        """The offsets for the result, and the start and length of each row's child values."""
        sizes = counts + 1
        content = self._bytes(next(self._buffers) + starts * width, sizes * width)
        stored = np.frombuffer(content, f"<i{width}").astype(np.int64)
        lasts = sizes.cumsum() - 1
        firsts = stored[lasts - counts]
        lengths = stored[1:] - stored[:-1]
        within_a_row = np.ones(len(lengths), bool)
        within_a_row[lasts[:-1]] = False
        lengths = lengths[within_a_row]
        offsets = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        if lengths.min(initial=0) < 0:
            raise pa.ArrowInvalid("its offsets decrease")
        if offsets[-1] >> (8 * width - 1):
            raise pa.ArrowCapacityError("One column of these rows is over 2 GB. Take fewer.")
        return pa.py_buffer(offsets.astype(f"i{width}")), firsts, stored[lasts] - firsts

    def _bits(self, addresses: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> pa.Buffer:
        """Reads a bitmap. An absent one, such as validity in a batch without nulls, is all ones."""
        absent, skipped = addresses == _ABSENT, starts % 8
        sizes = (skipped + counts + 7) // 8
        content = self._bytes(np.where(absent, 0, addresses + starts // 8), sizes)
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


def _locate_buffers(read: _Read, offset: int) -> Sequence[int]:
    """The buffers' addresses, from the batch's header: a FlatBuffer as in Arrow's Message.fbs."""

    def follow(place: int) -> int:
        return place + int(struct.unpack_from("<I", header, place)[0])

    def third_field(table: int) -> int:
        fields = table - struct.unpack_from("<i", header, table)[0]
        return follow(table + struct.unpack_from("<H", header, fields + 8)[0])

    try:
        marker, size = struct.unpack("<ii", read(8, offset))
        header = read(size if marker == -1 else 0, offset + 8)
        # Message.header is a RecordBatch, whose buffers are a vector of (offset, length).
        vector = third_field(third_field(follow(0)))
        (count,) = struct.unpack_from("<I", header, vector)
        pairs = struct.iter_unpack("<qq", header[vector + 4 : vector + 4 + 16 * count])
    except struct.error:
        raise pa.ArrowInvalid("a batch has no header") from None
    return [offset + 8 + size + start if length else _ABSENT for start, length in pairs]
