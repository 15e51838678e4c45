"""The Arrow types of JSON rows. A column that no Arrow type preserves exactly is kept as JSON."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from ..batching import batched
from ..tables import MAX_COLUMNS

MAX_DEPTH = 32

TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep. Flatten them."
_SCALARS: dict[type | None, pa.DataType] = {
    None: pa.null(),
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
}
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class JsonShape:
    """The columns of all the rows seen so far."""

    def __init__(self, name: str = "the row") -> None:
        self._name = name
        # None for a column of JSON text.
        self.columns: dict[str, _Type | None] = {}

    def add(self, row: dict[str, Any]) -> None:
        """Raises ValueError if `row` cannot be stored."""
        for key, value in row.items():
            if key not in self.columns:
                self._add_column(key)
            kind = self.columns[key]
            if kind is None or not kind.accepts(value):
                self.columns[key] = None
                _check(value, depth=1)

    @property
    def has_json(self) -> bool:
        return any(kind is None for kind in self._arrow_types().values())

    def batches(self, rows: Iterable[tuple[dict[str, Any], int]]) -> Iterator[pa.RecordBatch]:
        """Arrow batches of (row, size) pairs. Every row must have been passed to `add`."""
        types, padding = self._arrow_types(), 8 * len(self.columns)
        for batch in batched((row, size + padding) for row, size in rows):
            arrays = [_array([row.get(key) for row in batch], kind) for key, kind in types.items()]
            yield pa.RecordBatch.from_arrays(arrays, names=list(types))

    def _arrow_types(self) -> dict[str, pa.DataType | None]:
        # Arrow gives every row room for every field, also where the whole object is null.
        return {
            key: kind.arrow_type() if kind and kind.width() <= MAX_COLUMNS else None
            for key, kind in self.columns.items()
        }

    def _add_column(self, key: str) -> None:
        _check_text(key)
        if len(self.columns) == MAX_COLUMNS:
            raise ValueError(
                f"{self._name} has had more than {MAX_COLUMNS:,} different keys. "
                "Put them in an object under one key."
            )
        self.columns[key] = _Type(depth=1)


class _Type:
    """The type of all the values seen so far at one place in the rows."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._kind: type | None = None
        self._keys: list[str] = []
        # One for each key, or one for the items of a list.
        self._children: list[_Type] = []

    def accepts(self, value: Any) -> bool:
        """Whether this type preserves `value`: 2 stays an integer, and keys keep their order."""
        kind = type(value)
        if kind is not self._kind:
            if value is None:
                return True
            if self._kind is not None:
                return False
            self._start(value)
        if kind is str:
            _check_text(value)
        elif kind is dict:
            return list(value) == self._keys and all(
                map(_Type.accepts, self._children, value.values())
            )
        elif kind is list:
            return all(map(self._children[0].accepts, value))
        return kind is not int or bool(-(2**63) <= value < 2**63)

    def width(self) -> int:
        return sum(child.width() for child in self._children) or 1

    def arrow_type(self) -> pa.DataType:
        children = [child.arrow_type() for child in self._children]
        if self._kind is dict:
            return pa.struct(zip(self._keys, children, strict=True))
        return pa.list_(children[0]) if self._kind is list else _SCALARS[self._kind]

    def _start(self, value: Any) -> None:
        _check(value, self._depth)
        self._kind = type(value)
        if self._kind is dict:
            self._keys = list(value)
        count = 1 if self._kind is list else len(self._keys)
        self._children = [_Type(self._depth + 1) for _ in range(count)]


def _array(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind is not None:
        return pa.array(values, kind)
    texts = [None if value is None else _encode(value) for value in values]
    return pa.json_().wrap_array(pa.array(texts, pa.string()))


def _check(value: Any, depth: int) -> None:
    if isinstance(value, str):
        _check_text(value)
    elif isinstance(value, dict | list) and value:
        if depth >= MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(item, depth + 1)


def _check_text(text: str) -> None:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{text[error.start]!a} is half of a character. Complete it or remove it."
            ) from None
