"""Arrow tables as TFRecords of `tf.train.Example`, a whole column at a time.

An example is a run of headers and payloads. A header depends only on the length of what follows
it, so each distinct one is made once, and Arrow gathers and joins them.
"""

import functools
import struct
from collections.abc import Callable
from itertools import accumulate
from typing import BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Fields of `tf.train.Feature`.
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_CRC_MASK = 0xA282EAD8
_MAX_TABLE_BITS = 18
_MAX_KEPT_HEADERS = 2**16


def encode_records(features: pa.Table) -> pa.Buffer:
    """A record for each row. Integers must not be negative."""
    pieces = [
        piece
        for name in sorted(features.column_names)
        for piece in _feature(name, features[name].combine_chunks())
    ]
    sizes = functools.reduce(pc.add, map(pc.binary_length, pieces))
    examples = _join(_by_size(sizes, _value_header), *pieces)
    checksums = np.fromiter(
        map(google_crc32c.value, examples.to_numpy(zero_copy_only=False)), np.uint32, len(examples)
    )
    masked = ((checksums >> 15) | (checksums << 17)) + np.uint32(_CRC_MASK)
    headers = _by_size(pc.binary_length(examples), _record_header)
    footers = _binary(4 * np.arange(len(masked) + 1), masked.astype("<u4"))
    records = _join(headers, examples, footers)
    return records.buffers()[2][: _offsets(records)[-1]]


def has_valid_records(file: BinaryIO) -> bool:
    """A record is its length, the CRC of that, its bytes, and the CRC of those."""
    while header := file.read(12):
        size = int.from_bytes(header[:8], "little")
        if header != _record_header(size):
            return False
        if struct.pack("<I", masked_crc(file.read(size))) != file.read(4):
            return False
    return True


def masked_crc(data: bytes) -> int:
    """The checksum that TFRecord uses."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _CRC_MASK) % 2**32


def _feature(name: str, column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The header and the payload of each row's entry in the map of features."""
    if pa.types.is_string(column.type):
        kind, payloads, one_value = _BYTES_LIST, column.cast(pa.binary()), True
    else:
        (kind, payloads), one_value = _encode_lists(*_items(column)), False
    return _by_size(pc.binary_length(payloads), _feature_headers(name, kind, one_value)), payloads


def _items(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """A column's values, and the positions at which each row's share of them starts and ends."""
    if pa.types.is_list(column.type):
        offsets = column.offsets.to_numpy()
        return column.flatten(), offsets - offsets[0]
    rows = np.arange(len(column) + 1)
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten(), rows * column.type.list_size
    return column, rows


def _encode_lists(values: pa.Array, bounds: np.ndarray) -> tuple[int, pa.Array]:
    """The `tf.train.Feature` kind, and each row's values encoded for it."""
    if pa.types.is_string(values.type):
        texts = values.cast(pa.binary())
        items = _join(_by_size(pc.binary_length(texts), _value_header), texts)
        return _BYTES_LIST, _binary(_offsets(items)[bounds], items.buffers()[2])
    if pa.types.is_floating(values.type):
        return _FLOAT_LIST, _binary(4 * bounds.astype(np.int64), values.to_numpy().astype("<f4"))
    numbers = (values.cast(pa.int32()) if pa.types.is_boolean(values.type) else values).to_numpy()
    bits = int(numbers.max(initial=0)).bit_length()
    if bits > _MAX_TABLE_BITS:
        padded = _varints(numbers, bits // 7 + 1)
    else:
        padded = _varint_table(bits).take(numbers, axis=0)
    is_used = padded != 0
    is_used[:, 0] = True
    used = np.flatnonzero(is_used)
    offsets = used.searchsorted(padded.shape[1] * bounds.astype(np.int64))
    return _INT64_LIST, _binary(offsets, padded.take(used))


@functools.cache
def _varint_table(bits: int) -> np.ndarray:
    # Rows of four bytes are gathered faster than rows of three.
    return _varints(np.arange(2**bits), 4)


def _varints(numbers: np.ndarray, width: int) -> np.ndarray:
    """Each number's varint as a zero-padded row. Only the varint of 0 has a zero byte itself."""
    shifted = numbers[:, None] >> np.arange(0, 7 * width, 7)
    return np.asarray((shifted & 0x7F) | ((shifted > 0x7F) << 7), np.uint8)


def _field_header(field: int, size: int) -> bytes:
    """The tag and the length of a length-delimited field."""
    header = bytearray([field << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)


@functools.lru_cache(_MAX_KEPT_HEADERS)
def _value_header(size: int) -> bytes:
    return _field_header(1, size)


@functools.cache
def _feature_headers(name: str, kind: int, one_value: bool) -> Callable[[int], bytes]:
    key = _value_header(len(name.encode())) + name.encode()

    @functools.lru_cache(_MAX_KEPT_HEADERS)
    def of_size(size: int) -> bytes:
        # Numbers are packed into one field, omitted if empty. Texts in a list already have headers.
        wrapped = one_value or (kind != _BYTES_LIST and size > 0)
        header = _value_header(size) if wrapped else b""
        header = _field_header(kind, len(header) + size) + header
        header = key + _field_header(2, len(header) + size) + header
        return _value_header(len(header) + size) + header

    return of_size


@functools.lru_cache(_MAX_KEPT_HEADERS)
def _record_header(size: int) -> bytes:
    length = struct.pack("<Q", size)
    return length + struct.pack("<I", masked_crc(length))


def _by_size(sizes: pa.Array, header: Callable[[int], bytes]) -> pa.Array:
    distinct = sizes.dictionary_encode()
    headers = list(map(header, distinct.dictionary.to_numpy().tolist()))
    offsets = np.fromiter(accumulate(map(len, headers), initial=0), np.int32)
    return _binary(offsets, b"".join(headers)).take(distinct.indices)


def _join(*pieces: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, _binary(np.zeros(2), b"")[0])


def _binary(offsets: np.ndarray, data: pa.Buffer | np.ndarray | bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _offsets(array: pa.Array) -> np.ndarray:
    """The offsets of a binary array, which must not be a slice."""
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1)
