"""JSON Lines files as Arrow batches.

Arrow's own reader turns date-like text into timestamps and cannot name a line, so the types
are worked out in a first pass over the whole file.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...errors import SourceError
from ...tables import read_lines
from .json_shape import KINDS, TOO_DEEP, Shape


def read(path: Path) -> Iterator[pa.RecordBatch]:
    shape = Shape()
    for line, row, _ in _objects(path):
        try:
            shape.add(row, f"on line {line}")
        except ValueError as error:
            raise SourceError(f"{path}:{line}: {error}") from None
    if not shape.fields:
        raise SourceError(f"{path}: the file has no data. Write one JSON object on each line.")
    yield from shape.batches(str(path), ((row, size) for _, row, size in _objects(path)))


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
            raise SourceError(f"{path}:{line}: {TOO_DEEP}") from None
        except ValueError as error:
            raise SourceError(f"{path}:{line}: {error}") from None
        if not isinstance(row, dict):
            raise SourceError(
                f"{path}:{line}: this is {KINDS.get(type(row), 'null')}, not a row. "
                "Write one JSON object on each line."
            )
        yield line, row, len(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated = next(key for key, _ in pairs if values.pop(key, pairs) is pairs)
        raise ValueError(f"the key {repeated!r} is there twice. Keep one.")
    return values
