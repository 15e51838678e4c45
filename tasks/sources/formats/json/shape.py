"""JSON rows as Arrow batches. A column that no Arrow type preserves exactly is kept as JSON."""

import gc
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import pyarrow as pa

from ....system.errors import SourceError
from ....system.garbage import collection_paused
from ..batching import BATCH_BYTES, batched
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

Row = dict[str, Any]
# Each row comes after its place, for messages, and the pair with the row's length as text.
SizedRows = Iterable[tuple[tuple[str, Row], int]]


def json_batches(rows: Callable[[], SizedRows]) -> Iterator[pa.RecordBatch]:
    """Takes one pass if the first batch shows every type, and otherwise starts again.

    It does so with an empty batch of the final schema. Those before that no longer count.
    """
    columns, schemas = _Columns(), list[pa.Schema]()
    for batch in columns.batches(rows()):
        if batch.schema not in schemas[-1:]:
            schemas.append(batch.schema)
        if len(schemas) == 1:
            yield batch
    if len(schemas) > 1:
        yield batch.slice(0, 0)
        yield from columns.batches(rows())


def json_table(rows: SizedRows) -> pa.Table:
    batches = list(json_batches(list(rows).copy))
    return pa.Table.from_batches(each for each in batches if each.schema == batches[-1].schema)


class _Columns:
    """The types of all the rows seen so far."""

    def __init__(self) -> None:
        # None for a column of JSON text.
        self._types: dict[str, _Type | None] = {}

    def batches(self, rows: SizedRows) -> Iterator[pa.RecordBatch]:
        with collection_paused():
            for placed in batched(rows):
                try:
                    yield from self._convert([row for _, row in placed])
                except ValueError:
                    for place, row in placed:
                        self._check(place, row)
                    raise

    def _check(self, place: str, row: Row) -> None:
        try:
            list(self._convert([row]))
        except UnicodeEncodeError as error:
            half = error.object[error.start]
            raise SourceError(
                f"{place}: {half!a} is half of a character. Complete it or remove it."
            ) from None
        except ValueError as error:
            raise SourceError(f"{place}: {error}") from None

    def _convert(self, rows: list[Row]) -> Iterator[pa.RecordBatch]:
        level: list[Any] = rows
        for _ in range(MAX_DEPTH + 1):
            level = gc.get_referents(*level)  # The values of dicts and the items of lists.
        if level:
            raise ValueError(TOO_DEEP)
        for key in dict.fromkeys(chain.from_iterable(rows)):
            if key not in self._types and len(self._types) == MAX_COLUMNS:
                raise ValueError(
                    f"the rows have had more than {MAX_COLUMNS:,} different keys. "
                    "Put them in an object under one key."
                )
            self._types.setdefault(key.encode().decode(), _Type())
        # Every row has room for every column, so rows with keys of their own take far more.
        most = BATCH_BYTES // (8 * len(self._types) + 1)
        for start in range(0, len(rows) or 1, most):
            arrays = [self._array(key, rows[start : start + most]) for key in self._types]
            yield pa.RecordBatch.from_arrays(arrays, names=list(self._types))

    def _array(self, key: str, rows: list[Row]) -> pa.Array:
        values, kind = [row.get(key) for row in rows], self._types[key]
        # Arrow gives every row room for every field, also where the whole object is null.
        if kind and kind.accepts(values) and kind.width() <= MAX_COLUMNS:
            return pa.array(values, kind.arrow_type())
        self._types[key] = None
        texts = [None if value is None else _encode(value) for value in values]
        return pa.json_().wrap_array(pa.array(texts, pa.string()))


class _Type:
    """The type of all the values seen so far at one place in the rows."""

    def __init__(self) -> None:
        self._kind: type | None = None
        self._keys: tuple[str, ...] = ()
        # One for each key, or one for the items of a list.
        self._children: list[_Type] = []

    def accepts(self, values: Sequence[Any]) -> bool:
        """Whether this type preserves `values`: 2 stays an integer, and keys keep their order."""
        if not (values := [value for value in values if value is not None]):
            return True
        if self._kind is None:
            self._kind = type(values[0])
            self._keys = tuple(values[0]) if self._kind is dict else ()
            self._children = [_Type() for _ in range(1 if self._kind is list else len(self._keys))]
        if set(map(type, values)) != {self._kind}:
            return False
        if self._kind is dict:
            fields = (list(map(itemgetter(key), values)) for key in self._keys)
            has_keys = set(map(tuple, values)) == {self._keys}
            return has_keys and all(map(_Type.accepts, self._children, fields))
        if self._kind is list:
            return self._children[0].accepts(list(chain.from_iterable(values)))
        return self._kind is not int or bool(-(2**63) <= min(values) <= max(values) < 2**63)

    def width(self) -> int:
        return sum(child.width() for child in self._children) or 1

    def arrow_type(self) -> pa.DataType:
        children = [child.arrow_type() for child in self._children]
        if self._kind is dict:
            return pa.struct(zip(self._keys, children, strict=True))
        return pa.list_(children[0]) if self._kind is list else _SCALARS[self._kind]
