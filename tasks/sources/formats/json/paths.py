"""Rows that lie inside a JSON object, at a path of keys such as `data.paragraphs.qas`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....system import log
from ....system.errors import SourceError, suggest
from ..options import AmbiguousFileError
from .shape import MAX_DEPTH, TOO_DEEP

# SQuAD and Super-NaturalInstructions, whose other lists of objects are not rows.
_KNOWN_PATHS = ("data.paragraphs.qas", "Instances")
# A top-level field over these limits is not copied into each row, which would take quadratic space.
_MAX_SHARED_ITEMS = 100
_MAX_SHARED_CHARACTERS = 2**20
_LISTED_PATHS = 12

# A file's values, each with the line that it starts on and its length as text.
Values = Iterator[tuple[int, Any, int]]


def rows_at(path: Path, values: Values, keys: str | None) -> Values:
    """The rows within each value, with the fields of the objects above them."""
    if not keys:
        yield from values
        return
    for line, value, _ in values:
        try:
            for row, size in _flatten(path, value, keys.split("."), None, 0):
                yield line, row, size
        except KeyError as error:
            raise SourceError(
                f"{path}:{line}: rows_at is {keys!r}, but there is no {error} on the way. "
                f"{suggest(keys, _paths(value))}"
            ) from None
        except RecursionError:
            raise SourceError(f"{path}:{line}: {TOO_DEEP}") from None


def find_rows(path: Path, whole: dict[str, Any]) -> str | None:
    """Where a file that is one object has its rows. None if the object is the only row."""
    if not any(isinstance(value, dict | list) for value in whole.values()):
        return None
    paths = _paths(whole)
    if known := next((each for each in _KNOWN_PATHS if each in paths), None):
        return known
    # The turns of a single conversation are not rows.
    if len(paths) == 1 and not paths[next(iter(paths))].keys() & {"role", "from"}:
        return next(iter(paths))
    alone = "If the object is the only row, put [ and ] around it."
    if not paths:
        raise SourceError(
            f"{path}: the file is one JSON object, with no list of objects in it. "
            f"Save the rows as an array of objects. {alone}"
        )
    listed = list(paths)[:_LISTED_PATHS]
    raise AmbiguousFileError(
        f"{path}: the file is one JSON object, and its rows could be at "
        f"{' or '.join(map(repr, listed))}. Set rows_at to one. {alone}",
        "rows_at",
    )


def _paths(whole: Any) -> dict[str, dict[str, Any]]:
    """Each path to a list of objects, with the first of them."""
    found: dict[str, dict[str, Any]] = {}

    def visit(value: Any, keys: tuple[str, ...], depth: int) -> None:
        if depth > MAX_DEPTH:
            return
        if isinstance(value, dict):
            for key, item in value.items():
                visit(item, (*keys, key), depth + 1)
        elif isinstance(value, list):
            for item in value:
                if isinstance(item, dict):
                    found.setdefault(".".join(keys), item)
                visit(item, keys, depth + 1)

    visit(whole, (), 0)
    return found


def _flatten(
    path: Path, value: Any, keys: list[str], outer: dict[str, Any] | None, size: int
) -> Iterator[tuple[Any, int]]:
    if isinstance(value, list):
        for item in value:
            yield from _flatten(path, item, keys, outer, size)
    elif not keys:
        is_row = isinstance(value, dict)
        yield {**(outer or {}), **value} if is_row else value, size + _size(value)
    else:
        # A key may have dots of its own.
        names = (".".join(keys[:count]) for count in range(1, len(keys) + 1))
        step = next((name for name in names if isinstance(value, dict) and name in value), None)
        if step is None:
            raise KeyError(keys[0])
        fields = {key: item for key, item in value.items() if key != step}
        if outer is None:
            fields = {key: item for key, item in fields.items() if _is_shared(path, key, item)}
        rest = keys[step.count(".") + 1 :]
        yield from _flatten(path, value[step], rest, (outer or {}) | fields, size + _size(fields))


def _is_shared(path: Path, key: str, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    objects = sum(isinstance(item, dict) for item in items)
    if objects <= _MAX_SHARED_ITEMS and _size(value) <= _MAX_SHARED_CHARACTERS:
        return True
    log.warn_once(f"{path}: left out {key!r}, which is too large to copy into every row.")
    return False


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False))
