"""JSON Lines files as Arrow batches.

Arrow's own reader turns date-like text into timestamps and cannot name a line, so the types
are worked out here, in a first pass over the whole file.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..errors import SourceError
from ..tables import MAX_COLUMNS, read_lines
from .batching import batched

MAX_DEPTH = 32

_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep. Flatten them."
_KINDS = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_SCALARS: dict[type | None, pa.DataType] = {
    None: pa.null(),
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
}


def read_jsonl(path: Path) -> Iterator[pa.RecordBatch]:
    shape = _Shape("the row")
    for line, row, _ in _objects(path):
        try:
            shape.add(row, line)
        except ValueError as error:
            raise SourceError(f"{path}:{line}: {error}") from None
    if not shape.fields:
        raise SourceError(f"{path}: the file has no data. Write one JSON object on each line.")
    kind = shape.arrow_type()
    padding = 8 * len(shape.fields)
    for rows in batched((row, size + padding) for _, row, size in _objects(path)):
        try:
            yield pa.RecordBatch.from_struct_array(pa.array(rows, kind))
        except pa.ArrowInvalid as error:
            raise SourceError(f"{path}: {error}. Put such numbers in quotes.") from error


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any], int]]:
    """Each object, with its line number and its length as text."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    for line, text in enumerate(read_lines(path), 1):
        if text.isspace():
            continue
        try:
            row = decoder.decode(text)
        except json.JSONDecodeError as error:
            raise SourceError(
                f"{path}:{line}: not valid JSON ({error.msg}, column {error.pos + 1}). "
                "Write one whole JSON object on each line."
            ) from None
        except RecursionError:
            raise SourceError(f"{path}:{line}: {_TOO_DEEP}") from None
        except ValueError as error:
            raise SourceError(f"{path}:{line}: {error}") from None
        if not isinstance(row, dict):
            raise SourceError(
                f"{path}:{line}: this is {_KINDS.get(type(row), 'null')}, not a row. "
                "Write one JSON object on each line."
            )
        yield line, row, len(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated = next(key for key, _ in pairs if values.pop(key, pairs) is pairs)
        raise ValueError(f"the key {repeated!r} is there twice. Keep one.")
    return values


@dataclass
class _Shape:
    """The type of all the values seen so far at one place in the rows."""

    name: str
    depth: int = 0
    kind: type | None = None
    first_line: int = 0
    fields: dict[str, "_Shape"] = field(default_factory=dict)

    def add(self, value: Any, line: int) -> None:
        if value is None:
            return
        kind = type(value)
        if kind is not self.kind:
            self._widen(kind, line)
        if kind is str:
            _check_text(value)
        elif kind is dict:
            for key, item in value.items():
                (self.fields.get(key) or self._new_field(key, repr(key))).add(item, line)
        elif kind is list:
            items = self.fields.get("") or self._new_field("", f"an item of {self.name}")
            for item in value:
                items.add(item, line)
        elif kind is int and not -(2**63) <= value < 2**63:
            raise ValueError(f"{self.name} is too large for 64 bits. Put it in quotes.")

    def arrow_type(self) -> pa.DataType:
        if self.kind is dict:
            return pa.struct({key: shape.arrow_type() for key, shape in self.fields.items()})
        if self.kind is list:
            return pa.list_(self.fields[""].arrow_type())
        return _SCALARS[self.kind]

    def _widen(self, kind: type, line: int) -> None:
        if self.kind is None:
            self.kind, self.first_line = kind, line
        elif {kind, self.kind} == {int, float}:
            self.kind = float
        else:
            raise ValueError(
                f"{self.name} is {_KINDS[kind]} here, but {_KINDS[self.kind]} on line "
                f"{self.first_line}. Give it one type throughout."
            )

    def _new_field(self, key: str, name: str) -> "_Shape":
        _check_text(key)
        if self.depth == MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if len(self.fields) == MAX_COLUMNS:
            raise ValueError(
                f"{self.name} has had more than {MAX_COLUMNS:,} different keys. "
                "Use a list of objects with the same keys."
            )
        shape = self.fields[key] = _Shape(name, self.depth + 1)
        return shape


def _check_text(text: str) -> None:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{text[error.start]!a} is half of a character. Complete it or remove it."
            ) from None
