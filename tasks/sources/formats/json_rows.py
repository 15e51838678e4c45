"""What the readers of JSON share.

Arrow's own reader turns date-like text into timestamps and cannot name a line, so the types
are worked out in a first pass over all rows.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...errors import SourceError
from .json_shape import TOO_DEEP, Shape

# A file's values, each with the line that it starts on and its length as text.
Values = Iterator[tuple[int, Any, int]]

# Rows up to this size in all are kept from the first pass, and not parsed again.
_KEPT_CHARACTERS = 2**23
_KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false", list: "a list"}


def read_rows(
    paths: Sequence[Path], values: Callable[[Path], Values], advice: str
) -> Iterator[pa.RecordBatch]:
    """The rows of all `paths`, under one schema. `advice` says how such a file is written."""
    shape, total = Shape(), 0
    kept: list[tuple[Any, int]] = []
    for path in paths:
        for line, row, size in values(path):
            if not isinstance(row, dict):
                kind = _KINDS.get(type(row), "null")
                raise SourceError(f"{path}:{line}: this is {kind}, not a row. {advice}")
            try:
                shape.add(row)
            except ValueError as error:
                raise unreadable(path, line, error) from None
            if (total := total + size) <= _KEPT_CHARACTERS:
                kept.append((row, size))
            else:
                kept.clear()
        if not shape.columns:
            raise SourceError(f"{path}: the file has no data. {advice}")
    again = ((row, size) for path in paths for _, row, size in values(path))
    yield from shape.batches(iter(kept) if kept else again)


def unreadable(path: Path, line: int, error: ValueError | RecursionError) -> SourceError:
    return SourceError(f"{path}:{line}: {TOO_DEEP if isinstance(error, RecursionError) else error}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated = next(key for key, _ in pairs if values.pop(key, pairs) is pairs)
        raise ValueError(f"the key {repeated!r} is there twice. Keep one.")
    return values


DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
