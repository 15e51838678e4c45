"""Vectorised tests on the rows of an Arrow column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..sources.arrow_types import is_list, is_text
from ..sources.json_columns import is_json, texts_within

Mask = NDArray[np.bool_]


def mask(values: pa.Array) -> Mask:
    return np.asarray(pc.fill_null(values, False).to_numpy(zero_copy_only=False), np.bool_)


def lengths(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.fill_null(pc.list_value_length(lists), 0).to_numpy(), np.int64)


def any_item(lists: pa.Array, items: Mask) -> Mask:
    """Which lists have a flagged item. `items` is a mask over the flattened lists."""
    found = np.zeros(len(lists), np.bool_)
    found[np.searchsorted(np.cumsum(lengths(lists)), np.flatnonzero(items), side="right")] = True
    return found


def holds_text(values: pa.Array, pattern: str) -> Mask:
    """The rows in which a text, however deeply nested, matches `pattern`."""
    values = texts_within(values) if is_json(values.type) else values
    kind = values.type
    if is_text(kind):
        return mask(pc.match_substring_regex(values, pattern))
    if is_list(kind):
        return any_item(values, holds_text(values.flatten(), pattern))
    found = np.zeros(len(values), np.bool_)
    for child in values.flatten() if pa.types.is_struct(kind) else ():
        found |= holds_text(child, pattern)
    return found


def first_matches(values: pa.Array, pattern: str) -> list[str]:
    """For each row, what `pattern` first matches in any of its texts, or an empty text."""
    values = texts_within(values) if is_json(values.type) else values
    kind, found = values.type, [""] * len(values)
    if is_text(kind):
        matches = pc.extract_regex(values, f"(?P<match>{pattern})").flatten()[0]
        return [match or "" for match in matches.to_pylist()]
    if is_list(kind):
        owners = np.repeat(np.arange(len(values)), lengths(values)).tolist()
        for owner, match in zip(owners, first_matches(values.flatten(), pattern), strict=True):
            found[owner] = found[owner] or match
    for child in values.flatten() if pa.types.is_struct(kind) else ():
        found = [old or new for old, new in zip(found, first_matches(child, pattern), strict=True)]
    return found


def distinct_counts(lists: pa.Array, keys: pa.Array) -> NDArray[np.int64]:
    """Counts the distinct keys in each list. `keys` has one key per flattened item."""
    encoded = keys.dictionary_encode()
    width = max(1, len(encoded.dictionary))
    owners = np.repeat(np.arange(len(lists)), lengths(lists))
    pairs = np.unique(owners * width + encoded.indices.to_numpy())
    return np.bincount(pairs // width, minlength=len(lists))


def as_bytes(ids: pa.Array) -> pa.Array:
    """Lists of int32 as byte strings, since Arrow cannot hash a list."""
    offsets = np.concatenate([[0], np.cumsum(lengths(ids))]) * 4
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(ids.flatten().to_numpy())]
    return pa.Array.from_buffers(pa.large_binary(), len(ids), buffers)
