"""Vectorised tests on the rows of an Arrow column."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..sources.arrow.types import is_list, is_text
from ..sources.json_columns import is_json, texts_within

Mask = NDArray[np.bool_]


def mask(values: pa.Array) -> Mask:
    return np.asarray(pc.fill_null(values, False).to_numpy(zero_copy_only=False), np.bool_)


def lengths(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.fill_null(pc.list_value_length(lists), 0).to_numpy(), np.int64)


def texts_in(
    values: pa.Array, rows: np.ndarray | None = None
) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Each array of text within a column, however deeply nested, with the row of each text."""
    kind, rows = values.type, np.arange(len(values)) if rows is None else rows
    if is_text(kind):
        yield values, rows
    elif pa.types.is_string_view(kind) or pa.types.is_dictionary(kind):
        yield from texts_in(values.cast(getattr(kind, "value_type", pa.large_string())), rows)
    elif is_json(kind):
        yield from texts_in(texts_within(values), rows)
    elif pa.types.is_struct(kind):
        for child in values.flatten():
            yield from texts_in(child, rows)
    elif pa.types.is_map(kind):
        yield from texts_in(values.cast(pa.list_(kind.field(0))), rows)
    elif is_list(kind) or pa.types.is_fixed_size_list(kind):
        yield from texts_in(values.flatten(), rows.repeat(lengths(values)))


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
