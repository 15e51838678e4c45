"""Searches of Arrow columns: of a batch's rows, and of all rows, however rare a value is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..examples.words import texts_in
from ..prompts.rows import match_columns
from ..sources import Rows, Source
from ..sources.arrow.types import is_list, is_text
from ..sources.json_columns import is_json
from ..system.errors import SourceError

Mask = NDArray[np.bool_]
_MOST_CLASSES = 256
_LONGEST_CLASS_BYTES = 200
_FIRST_ROWS = 1024
_MOST_ROWS = 2**18
# By fingerprint, since each job of a worker gets the rows as a new object.
_known: dict[tuple[str, str, tuple[str, ...]], dict[Any, int]] = {}


def mask(values: pa.Array) -> Mask:
    return np.asarray(pc.fill_null(values, False).to_numpy(zero_copy_only=False), np.bool_)


def lengths(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.fill_null(pc.list_value_length(lists), 0).to_numpy(), np.int64)


def first_matches(values: pa.Array, pattern: str) -> dict[int, str]:
    """By row, what `pattern` first matches in any of its texts."""
    found: dict[int, str] = {}
    for texts, rows in texts_in(values):
        matching = mask(pc.match_substring_regex(texts, pattern))
        matches = pc.extract_regex(texts.filter(matching), f"(?P<match>{pattern})").flatten()[0]
        for row, match in zip(rows[matching].tolist(), matches.to_pylist(), strict=True):
            found.setdefault(row, match)
    return found


def as_bytes(ids: pa.Array) -> pa.Array:
    """Lists of int32 as byte strings, since Arrow cannot hash a list."""
    offsets = np.concatenate([[0], np.cumsum(lengths(ids))]) * 4
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(ids.flatten().to_numpy())]
    return pa.Array.from_buffers(pa.large_binary(), len(ids), buffers)


def first_rows(rows: Rows, column: str, path: tuple[str, ...] = ()) -> dict[Any, int]:
    """Each value of a column of labels, with the first row that has it.

    It is empty for any other column. `path` leads to a field within the column.
    """
    if (key := (rows.fingerprint, column, path)) not in _known:
        _known[key] = _first_rows(rows, column, path)
    return _known[key]


def _first_rows(rows: Rows, column: str, path: tuple[str, ...]) -> dict[Any, int]:
    found: dict[Any, int] = {}
    for start, values in _chunks(rows, column):
        for key in path:
            if not pa.types.is_struct(values.type) or values.type.get_field_index(key) < 0:
                return {}
            values = pc.struct_field(values, [key])
        values = values.storage if is_json(values.type) else values
        if is_text(values.type):
            if (pc.max(pc.binary_length(values)).as_py() or 0) > _LONGEST_CLASS_BYTES:
                return {}
        elif not pa.types.is_primitive(values.type) or pa.types.is_null(values.type):
            return {}
        distinct = values.unique().drop_null()
        if len(distinct) > _MOST_CLASSES:
            return {}
        for position, value in enumerate(distinct.to_pylist()):
            if value not in found and value == value:  # NaN is no label.
                found[value] = start + pc.index(values, distinct[position]).as_py()
        if len(found) > _MOST_CLASSES:
            return {}
    return found


def has_json_key(rows: Rows, column: str, key: str) -> bool:
    """Whether any JSON value in the column has the key, at any depth."""
    pattern = rf'"{re.escape(key)}"\s*:'
    return any(
        pc.match_substring_regex(part.storage.cast(pa.large_string()), pattern).true_count
        for _, values in _chunks(rows, column)
        for part in _parts(values)
        if is_json(part.type)
    )


def has_nulls(rows: Rows, name: str) -> bool:
    """Whether a variable's column lacks a value somewhere, at any depth."""
    columns = match_columns([name], rows.columns).values()
    chunks = (chunk for column in columns for _, chunk in _chunks(rows, column))
    parts = (part for chunk in chunks for part in _parts(chunk))
    return any(part.null_count or is_json(part.type) for part in parts)


def other_splits(source: Source, split: str) -> Iterator[Rows]:
    """The dataset's other splits that need no download."""
    for name in source.splits():
        with suppress(SourceError):  # Reading that split reports it.
            if name != split and source.is_on_this_machine(name):
                yield source.open(name)


def _chunks(rows: Rows, column: str) -> Iterator[tuple[int, pa.Array]]:
    """The column in pieces, each with its first row. The first is small, as it often decides."""
    start, size = 0, _FIRST_ROWS
    while start < len(rows):
        yield start, rows.read(start, start + size, [column])[column].combine_chunks()
        start, size = start + size, min(8 * size, _MOST_ROWS)


def _parts(values: pa.Array) -> Iterator[pa.Array]:
    """The array, and those within it."""
    yield values
    if is_list(values.type):
        yield from _parts(values.flatten())
    for child in values.flatten() if pa.types.is_struct(values.type) else ():
        yield from _parts(child)
