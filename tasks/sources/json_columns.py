"""Columns that hold JSON text (`extension<arrow.json>`), at any depth.

`datasets` uses this type when no single Arrow type fits the values, and so do our copies of JSON
files.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import msgspec
import pyarrow as pa

from ..system.errors import SourceError


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def holds_json(kind: pa.DataType) -> bool:
    return any(map(is_json, types_within(kind)))


def holds_objects(kind: pa.DataType) -> bool:
    return any(is_json(each) or pa.types.is_struct(each) for each in types_within(kind))


def types_within(kind: pa.DataType) -> Iterator[pa.DataType]:
    yield kind
    for number in range(kind.num_fields):
        yield from types_within(kind.field(number).type)


def python_values(column: pa.Array | pa.ChunkedArray, place: Callable[[int], str]) -> list[Any]:
    """As `to_pylist`, with JSON decoded. `place` names a position, for messages."""
    # Arrow converts an extension type's values one by one, which is many times slower.
    stored = column.cast(column.type.storage_type) if is_json(column.type) else column
    values: list[Any] = stored.to_pylist()
    if holds_json(column.type):
        decode = _decoder(column.type)
        for position, value in enumerate(values):
            try:
                values[position] = decode(value)
            except (ValueError, RecursionError) as error:
                raise SourceError(
                    f"{place(position)}: a value is marked as JSON, but cannot be read as that "
                    f"({error}). Correct it, or save the column as text."
                ) from None
    return values


@cache
def padding_remover(kind: pa.DataType) -> Callable[[Any], Any] | None:
    """Gives nested objects back as JSON had them. None if values of this type need no change.

    Parquet gives every object each key that any of them has, with a null. JSON has no maps.
    """
    objects = [t for t in types_within(kind) if pa.types.is_struct(t) or pa.types.is_map(t)]
    return partial(_unpadded, kind) if len(objects) > 1 else None


def _unpadded(kind: pa.DataType, value: Any) -> Any:
    if value is None or not kind.num_fields:
        return value
    if pa.types.is_map(kind):
        return {key: _unpadded(kind.item_type, item) for key, item in value}
    if not pa.types.is_struct(kind):
        return [_unpadded(kind.value_type, item) for item in value]
    own = {field.name: _unpadded(field.type, value[field.name]) for field in kind}
    # A key that has a value in no row was written as a null.
    if any(own[field.name] is None and not pa.types.is_null(field.type) for field in kind):
        # Another object's 0.5 under the same key has made this one's 3 a 3.0.
        whole = {key: int(x) for key, x in own.items() if type(x) is float and x.is_integer()}
        own = {key: item for key, item in (own | whole).items() if item is not None}
    return own


def texts_within(array: pa.Array) -> pa.Array:
    """For an array of JSON, the list of each value's texts, so that Arrow can search them."""
    values = python_values(array, lambda _: "A row")
    return pa.array([list(_texts(value)) for value in values], pa.list_(pa.string()))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


@cache
def _decoder(kind: pa.DataType) -> Callable[[Any], Any]:
    if not holds_json(kind):
        return lambda value: value
    if is_json(kind):
        return lambda text: None if text is None else _loads(text)
    if pa.types.is_struct(kind):
        fields = {field.name: _decoder(field.type) for field in kind}
        return lambda value: value and {key: fields[key](item) for key, item in value.items()}
    if pa.types.is_map(kind):
        decode = _decoder(kind.item_type)
        return lambda pairs: pairs and [(key, decode(item)) for key, item in pairs]
    decode = _decoder(kind.value_type)
    return lambda items: items and list(map(decode, items))


def _loads(text: str) -> Any:
    with suppress(msgspec.DecodeError):  # It is faster, but refuses NaN and lone surrogates.
        return msgspec.json.decode(text)
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False).encode()  # Raises on a lone surrogate.
    return value
