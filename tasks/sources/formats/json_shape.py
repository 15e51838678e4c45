"""The Arrow types of JSON rows, worked out so that a value that does not fit can be named."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ...errors import SourceError
from ...tables import MAX_COLUMNS
from .batching import batched

MAX_DEPTH = 32

TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep. Flatten them."
KINDS = {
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


@dataclass
class Shape:
    """The type of all the values seen so far at one place in the rows."""

    name: str = "the row"
    depth: int = 0
    kind: type | None = None
    first_seen: str = ""
    fields: dict[str, "Shape"] = field(default_factory=dict)

    def add(self, value: Any, where: str) -> None:
        """Raises ValueError if `value` does not fit. `where` is such as "on line 3"."""
        if value is None:
            return
        kind = type(value)
        if kind is not self.kind:
            self._widen(kind, where)
        if kind is str:
            _check_text(value)
        elif kind is dict:
            for key, item in value.items():
                (self.fields.get(key) or self._new_field(key, repr(key))).add(item, where)
        elif kind is list:
            items = self.fields.get("") or self._new_field("", f"an item of {self.name}")
            for item in value:
                items.add(item, where)
        elif kind is int and not -(2**63) <= value < 2**63:
            raise ValueError(f"{self.name} is too large for 64 bits. Put it in quotes.")

    def batches(
        self, origin: str, rows: Iterable[tuple[dict[str, Any], int]]
    ) -> Iterator[pa.RecordBatch]:
        """Of rows that have all been added, and that come with their sizes."""
        kind, padding = self._arrow_type(), 8 * len(self.fields)
        for batch in batched((row, size + padding) for row, size in rows):
            try:
                yield pa.RecordBatch.from_struct_array(pa.array(batch, kind))
            except pa.ArrowInvalid as error:
                raise SourceError(f"{origin}: {error}. Put such numbers in quotes.") from error

    def _arrow_type(self) -> pa.DataType:
        if self.kind is dict:
            return pa.struct({key: shape._arrow_type() for key, shape in self.fields.items()})
        if self.kind is list:
            return pa.list_(self.fields[""]._arrow_type())
        return _SCALARS[self.kind]

    def _widen(self, kind: type, where: str) -> None:
        if self.kind is None:
            self.kind, self.first_seen = kind, where
        elif {kind, self.kind} == {int, float}:
            self.kind = float
        else:
            raise ValueError(
                f"{self.name} is {KINDS[kind]} here, but {KINDS[self.kind]} "
                f"{self.first_seen}. Give it one type throughout."
            )

    def _new_field(self, key: str, name: str) -> "Shape":
        _check_text(key)
        if self.depth == MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if len(self.fields) == MAX_COLUMNS:
            raise ValueError(
                f"{self.name} has had more than {MAX_COLUMNS:,} different keys. "
                "Use a list of objects with the same keys."
            )
        shape = self.fields[key] = Shape(name, self.depth + 1)
        return shape


def _check_text(text: str) -> None:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{text[error.start]!a} is half of a character. Complete it or remove it."
            ) from None
