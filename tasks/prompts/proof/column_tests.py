"""Tests on a batch of rows that run in Arrow, without converting the rows to Python values."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...sources.arrow.types import is_list, is_text
from ...sources.json_columns import types_within
from ..jinja.nulls import is_missing
from ..rows import hide_separators

# A column's name, then the keys that lead into it, as in `answers.text`.
Field = tuple[str, ...]
# One answer for each row, or one for all of them.
Mask = np.ndarray | np.bool_

# A character that `str.strip` would leave.
_VISIBLE = (
    r"[^\t-\r\x1c-\x20\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]"
)
_PIPE = ord("|")


class ColumnTests:
    """Caches columns and results for all templates. A "surely" test may give false negatives."""

    def __init__(self, read: Callable[[str], pa.ChunkedArray]) -> None:
        self._read = read
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._pipes: dict[tuple[str, bool], Mask] = {}

    def may_hold_pipe(self, column: str, *, at_edge: bool) -> Mask:
        """Whether a text at any depth has a `|`, or with `at_edge`, starts or ends with one."""
        if (column, at_edge) not in self._pipes:
            found = [_holds_pipe(chunk, at_edge) for chunk in self._column(column).chunks]
            self._pipes[column, at_edge] = np.concatenate(found)
        return self._pipes[column, at_edge]

    def surely_present(self, column: str) -> Mask:
        return _is_present(self._column(column))

    def surely_visible(self, field: Field, beyond: str = "") -> Mask:
        """Whether it prints more than white space and the characters of `beyond`."""
        return np.False_ if (values := self._values(field)) is None else _is_visible(values, beyond)

    def surely_differs(self, field: Field, text: str) -> Mask:
        """Whether it is visible, and does not hold `text`."""
        return np.False_ if (values := self._values(field)) is None else _differs(values, text)

    def items_surely_differ(self, field: Field, text: str, length: int) -> Mask:
        """Whether it is a list of at least `length` items, and `surely_differs` holds for each."""
        if (values := self._values(field)) is None or not is_list(values.type):
            return np.False_
        lists = values.combine_chunks()
        bounds = _numbers(lists.offsets)
        found = _is_present(lists) & (np.diff(bounds) >= length)
        items = lists.values[bounds[0] : bounds[-1]]
        places = np.flatnonzero(~_differs(items, text)) + bounds[0]
        found[np.searchsorted(bounds, places, side="right") - 1] = False
        return np.asarray(found)

    def decide(self, field: Field, test: Callable[[Any], object]) -> tuple[Mask, Mask]:
        """The rows where `test` of the value is surely true, and those where it is surely false."""
        values = self._values(field)
        if values is not None and test is bool and is_list(values.type):
            return self.decide_by_length(field, test)
        if values is None or not (is_text(values.type) or _is_number(values.type)):
            return np.False_, np.False_
        return _decide(values, test)

    def decide_by_length(self, field: Field, test: Callable[[Any], object]) -> tuple[Mask, Mask]:
        """As `decide`, for the length of a list."""
        if (values := self._values(field)) is None or not is_list(values.type):
            return np.False_, np.False_
        return _decide(pc.list_value_length(values), test)

    def _column(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def _values(self, field: Field) -> pa.ChunkedArray | None:
        values = self._column(field[0])
        for key in field[1:]:
            if not pa.types.is_struct(values.type) or values.type.get_field_index(key) < 0:
                return None
            values = values.flatten()[values.type.get_field_index(key)]
            if values.null_count:
                return None  # A missing struct prints nothing, where a missing number prints None.
        return values


def is_ordinary(kind: pa.DataType) -> bool:
    """Whether all text in this type is in plain strings, the only place where `|||` is hidden."""
    return all(
        is_text(part) or is_list(part) or pa.types.is_primitive(part) or pa.types.is_null(part)
        if not pa.types.is_struct(part)
        else not any("|" in field.name for field in part)
        for part in types_within(kind)
    )


def _decide(values: pa.ChunkedArray, test: Callable[[Any], object]) -> tuple[Mask, Mask]:
    """Python decides, once for each distinct value."""
    encoded = pc.dictionary_encode(values.combine_chunks(), null_encoding="encode")
    answers = np.zeros((len(encoded.dictionary), 2), bool)
    for place, value in enumerate(hide_separators(encoded.dictionary.to_pylist())):
        if is_missing(value):
            continue  # What a template makes of it depends on the dataset's settings.
        try:
            answers[place, 0 if test(value) else 1] = True
        except (TypeError, ValueError):
            continue
    by_row = answers[_numbers(encoded.indices)]
    return by_row[:, 0], by_row[:, 1]


def _holds_pipe(array: pa.Array, at_edge: bool) -> np.ndarray:
    found = np.zeros(len(array), bool)
    if pa.types.is_struct(array.type):
        for member in array.flatten():
            found |= _holds_pipe(member, at_edge)
    elif is_list(array.type):
        bounds = _numbers(array.offsets)
        items = array.values[bounds[0] : bounds[-1]]
        places = np.flatnonzero(_holds_pipe(items, at_edge)) + bounds[0]
        found[np.searchsorted(bounds, places, side="right") - 1] = True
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


def _is_visible(values: pa.ChunkedArray, beyond: str = "") -> np.ndarray:
    if is_text(values.type):
        return _mask(pc.match_substring_regex(values, f"{_VISIBLE[:-1]}{beyond}]"))
    return _is_present(values)


def _differs(values: pa.ChunkedArray, text: str) -> np.ndarray:
    visible = _is_visible(values)
    return visible & ~_mask(pc.match_substring(values, text)) if is_text(values.type) else visible


def _is_present(values: pa.ChunkedArray) -> np.ndarray:
    return ~_mask(pc.is_null(values, nan_is_null=True))


def _mask(flags: pa.ChunkedArray) -> np.ndarray:
    found = np.zeros(len(flags), bool)
    found[_numbers(pc.indices_nonzero(flags))] = True
    return found


def _numbers(array: pa.Array) -> np.ndarray:
    # `to_numpy` would import pandas.
    return np.from_dlpack(array)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64()))
