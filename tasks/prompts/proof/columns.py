"""Tests on a run of rows that work in Arrow, without converting the rows to Python values."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...sources import Rows
from ...sources.arrow.types import is_list, is_text
from ...sources.json_columns import types_within
from ..prompt import NO_LABEL
from ..rows import RowBatch, match_columns, read_batch
from .uses import Aspect, Use

# What `str.strip` removes, for a regular expression.
WHITE_SPACE = r"\t-\r\x1c-\x1f\x85\p{Z}"
# A text with such a character is neither blank nor a part of `NO_LABEL`, in any letter case.
_REAL_TEXT = f"[^{WHITE_SPACE}{NO_LABEL}{NO_LABEL.lower()}]"
_PIPE = ord("|")
# With more groups than this, grouping saves little.
_MOST_GROUPS = 2**14


class RowRun:
    """Consecutive rows of a split. Each grouping is done once, for all the dataset's templates."""

    def __init__(self, source: Rows, rows: range, names: frozenset[str]) -> None:
        """`names` are the variables that the templates read."""
        self.rows, self.columns, self.source, self._names = rows, source.columns, source, names
        self._matched, self._schema = match_columns(names, source.columns), source.read(0, 0).schema
        self._codes: dict[Use, np.ndarray | None] = {}
        self._groups: dict[frozenset[Use], tuple[np.ndarray, RowBatch]] = {}

    def are_ordinary(self, names: frozenset[str]) -> bool:
        return all(_is_ordinary(self._schema.field(self._matched[name]).type) for name in names)

    def group(self, uses: frozenset[Use]) -> tuple[np.ndarray, RowBatch]:
        """Each row's group, or -1 if it has none, and the last row of each group."""
        if uses not in self._groups:
            groups = self._combine(uses)
            last = np.full(groups.max(initial=-1) + 2, -1)
            last[groups] = np.arange(len(groups))
            places = np.sort(last[:-1][last[:-1] >= 0])
            sample = read_batch(self.source, (self.rows.start + places).tolist(), self._names)
            self._groups[uses] = groups, sample
        return self._groups[uses]

    def _combine(self, uses: frozenset[Use]) -> np.ndarray:
        groups, count = np.zeros(len(self.rows), np.int64), 1
        for use in uses:
            if use not in self._codes:
                column = self._matched[use.path[0]]
                values = self.source.read(self.rows.start, self.rows.stop, [column])[0]
                self._codes[use] = _codes(values, use.path[1:], use.aspect)
            if (codes := self._codes[use]) is not None:
                groups = np.where((groups | codes) < 0, -1, groups + count * codes)
                count *= int(codes.max(initial=0)) + 1
            if codes is None or count > _MOST_GROUPS:
                return np.full(len(self.rows), -1)
        return groups


def _codes(values: pa.ChunkedArray, keys: tuple[str, ...], aspect: Aspect) -> np.ndarray | None:
    """A small number for each row. Equal ones agree in that aspect, except for -1."""
    if aspect in ("pipes", "edge pipes"):
        found = [_holds_pipe(chunk, at_edge=aspect == "edge pipes") for chunk in values.chunks]
        return np.where(np.concatenate(found), -1, 0)
    for key in keys:
        # Jinja would give the dict's method for a key such as `items`.
        if hasattr(dict, key) or key not in getattr(values.type, "names", ()):
            return None
        values = values.flatten()[values.type.names.index(key)]
    known = is_present(values)
    if aspect == "presence":
        codes = np.zeros(len(values), np.int64)
    elif is_list(values.type) and aspect != "value":
        lists = values.combine_chunks()
        codes = np.diff(as_numpy(lists.offsets)).astype(np.int64)
        if aspect == "items":
            known &= ~_for_any_item(lists, _may_lack_text)
    elif is_text(values.type) and aspect == "text":
        # Real texts are all alike. Others, such as "No" and "A", go by their value.
        codes, others = np.zeros(len(values), np.int64), ~matches(values, _REAL_TEXT)
        if others.any():
            rest = values.take(np.flatnonzero(others))
            codes[others] = 1 + _by_value(rest)
            known[others] = matches(rest, f"[^{WHITE_SPACE}]")
    elif aspect != "items" and (is_text(values.type) or _is_number(values.type)):
        codes = _by_value(values.cast(pa.bool_()) if aspect == "text" else values)
    else:
        return None
    return np.where(known, codes, -1)


def _by_value(values: pa.ChunkedArray) -> np.ndarray:
    encoded = pc.dictionary_encode(values.combine_chunks(), null_encoding="encode")
    return as_numpy(encoded.indices).astype(np.int64)


def _for_any_item(lists: pa.Array, test: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    found, bounds = np.zeros(len(lists), bool), as_numpy(lists.offsets)
    places = np.flatnonzero(test(lists.values[bounds[0] : bounds[-1]])) + bounds[0]
    found[np.searchsorted(bounds, places, side="right") - 1] = True
    return found


def _is_ordinary(kind: pa.DataType) -> bool:
    """Whether all text in this type is in plain strings, the only place where `|||` is hidden."""
    return all(
        is_text(part) or is_list(part) or pa.types.is_primitive(part) or pa.types.is_null(part)
        if not pa.types.is_struct(part)
        else not any("|" in field.name for field in part)
        for part in types_within(kind)
    )


def _holds_pipe(array: pa.Array, at_edge: bool) -> np.ndarray:
    found = np.zeros(len(array), bool)
    if pa.types.is_struct(array.type):
        for member in array.flatten():
            found |= _holds_pipe(member, at_edge)
    elif is_list(array.type):
        found = _for_any_item(array, lambda items: _holds_pipe(items, at_edge))
    elif is_text(array.type) and len(array) and array.buffers()[2]:
        _, offsets, data = array.buffers()
        kind = np.int64 if pa.types.is_large_string(array.type) else np.int32
        bounds = np.frombuffer(offsets, kind, array.offset + len(array) + 1)[array.offset :]
        text = np.frombuffer(data, np.uint8)
        if at_edge:
            edges = np.stack([bounds[:-1], bounds[1:] - 1]).astype(np.int64)
            first, last = text.take(edges, mode="clip") == _PIPE
            return np.asarray(first | last)
        places = np.flatnonzero(text[bounds[0] : bounds[-1]] == _PIPE) + bounds[0]
        found[np.searchsorted(bounds, places, side="right") - 1] = True
    return found


def _may_lack_text(items: pa.Array) -> np.ndarray:
    return ~matches(items, _REAL_TEXT) if is_text(items.type) else ~is_present(items)


def matches(texts: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return _mask(pc.match_substring_regex(texts, pattern))


def is_present(values: pa.ChunkedArray) -> np.ndarray:
    return ~_mask(pc.is_null(values, nan_is_null=True))


def _mask(flags: pa.ChunkedArray) -> np.ndarray:
    found = np.zeros(len(flags), bool)
    found[as_numpy(pc.indices_nonzero(flags))] = True
    return found


def as_numpy(array: pa.Array) -> np.ndarray:
    # `to_numpy` would import pandas.
    return np.from_dlpack(array)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64()))
