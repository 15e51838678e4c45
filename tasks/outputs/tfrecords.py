"""Arrow tables as TFRecords of `tf.train.Example`, a whole column at a time.

A message is a list of pieces: binary arrays with a value for each row, which are joined at the end.
"""

import functools
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Fields of `tf.train.Feature`.
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
# The varints of numbers below this are looked up in a table.
_TABLE_SIZE = 2**18


def encode_records(features: pa.Table) -> pa.Buffer:
    """A record for each row. Integers must not be negative."""
    entries = []
    for name in sorted(features.column_names):
        key = pa.repeat(_header(1, len(name.encode())) + name.encode(), len(features))
        entries += _field(1, key, *_field(2, *_feature(features[name].combine_chunks())))
    examples = _join(*_field(1, *entries))
    checksums = np.fromiter(map(google_crc32c.value, examples.to_numpy(False)), np.uint32)
    footers = _runs(_masked(checksums).astype("<u4"), 4 * np.arange(len(examples) + 1))
    records = _join(_by_size([examples], _record_header), examples, footers)
    return records.buffers()[2][: _offsets(records)[-1]]


def has_valid_records(file: BinaryIO) -> bool:
    """A record is its length, the CRC of that, its bytes, and the CRC of those."""
    while header := file.read(12):
        size = int.from_bytes(header[:8], "little")
        if header != _record_header(size) or _crc(file.read(size)) != file.read(4):
            return False
    return True


def _crc(data: bytes) -> bytes:
    return struct.pack("<I", _masked(google_crc32c.value(data)))


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _feature(column: pa.Array) -> list[pa.Array]:
    values, bounds = column, np.arange(len(column) + 1)
    if pa.types.is_nested(column.type):
        values, bounds = column.flatten(), np.append(0, np.cumsum(column.value_lengths()))
    if pa.types.is_string(values.type):
        texts = _join(*_field(1, values.cast(pa.binary())))
        return _field(_BYTES_LIST, _runs(texts.buffers()[2], _offsets(texts)[bounds]))
    if pa.types.is_floating(values.type):
        kind, packed = _FLOAT_LIST, _runs(values.to_numpy().astype("<f4"), 4 * bounds)
    else:
        kind, packed = _INT64_LIST, _varints(values.cast(pa.int32()).to_numpy(), bounds)
    # Numbers are packed into one field, which is left out if there are none.
    return _field(kind, _by_size([packed], lambda size: _header(1, size) * bool(size)), packed)


def _varints(numbers: np.ndarray, bounds: np.ndarray) -> pa.Array:
    is_large = numbers.max(initial=0) >= _TABLE_SIZE
    padded = _padded_varints(numbers, 5) if is_large else _varint_table().take(numbers, axis=0)
    is_used = padded != 0
    is_used[:, 0] = True
    used = np.flatnonzero(is_used)
    return _runs(padded.take(used), used.searchsorted(padded.shape[1] * bounds))


@functools.cache
def _varint_table() -> np.ndarray:
    # Rows of four bytes are gathered faster than rows of three.
    return _padded_varints(np.arange(_TABLE_SIZE), 4)


def _padded_varints(numbers: np.ndarray, width: int) -> np.ndarray:
    """Each number's varint as a zero-padded row. Only the varint of 0 has a zero byte itself."""
    shifted = numbers[:, None] >> np.arange(0, 7 * width, 7)
    return np.asarray((shifted & 0x7F) | ((shifted > 0x7F) << 7), np.uint8)


def _field(number: int, *pieces: pa.Array) -> list[pa.Array]:
    return [_by_size(list(pieces), functools.partial(_header, number)), *pieces]


@functools.lru_cache(2**16)
def _header(field: int, size: int) -> bytes:
    """The tag and the length of a length-delimited field."""
    header = [field << 3 | 2]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


@functools.lru_cache(2**16)
def _record_header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + _crc(length)


def _by_size(pieces: list[pa.Array], header: Callable[[int], bytes]) -> pa.Array:
    """A header depends only on the size of what follows it, so each is made only once."""
    sizes = functools.reduce(pc.add, map(pc.binary_length, pieces)).dictionary_encode()
    headers = list(map(header, sizes.dictionary.to_numpy().tolist()))
    return pa.array(headers, pa.binary()).take(sizes.indices)


def _join(*pieces: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, b"")


def _runs(data: pa.Buffer | np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The bytes of `data` between each offset and the next."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _offsets(array: pa.Array) -> np.ndarray:
    """The offsets of a binary array, which must not be a slice."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1)
