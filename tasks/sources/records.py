"""Small JSON records under `PROMPTMIX_HOME/rows`, which cache work between processes."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from .. import log, settings
from ..checksums import seal, unseal
from ..errors import SourceError
from ..files import atomic_path
from ..locks import cache_lock

_Value = TypeVar("_Value")

# Raise this when a record's layout changes, or when a file would be read into different rows.
VERSION = 1


def rows_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, *values]).encode()).hexdigest()[:32]


def record_path(kind: str, *key: Any) -> Path:
    return settings.home() / "rows" / f"v{VERSION}" / kind / f"{rows_digest(*key)}.json"


def read_cached(path: Path) -> Any:
    """The record's value, or None if it is missing or damaged and must be made again."""
    try:
        return unseal(path.read_bytes())
    except OSError:
        return None
    except ValueError as error:
        log.warn_once(f"{path} is damaged ({error}), and is made again.")
        return None


def write_cached(path: Path, value: Any) -> None:
    with _writing(path), atomic_path(path) as scratch:
        scratch.write_bytes(seal(value))


def try_write_cached(path: Path, value: Any) -> None:
    """Like `write_cached`, but ignores a full or read-only disk. For what only saves time."""
    with suppress(SourceError):
        write_cached(path, value)


def cached(path: Path, compute: Callable[[], _Value]) -> _Value:
    """The record's value, which is computed and saved if there is none."""
    if (value := read_cached(path)) is None:
        try_write_cached(path, value := compute())
    return cast(_Value, value)


@contextmanager
def record_lock(path: Path) -> Iterator[None]:
    """Locks a record, so that only one process does the work that it caches."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with cache_lock(path.with_suffix(".lock")):
            yield


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(
            f"Cannot write in {path.parent} ({error.strerror or error}). "
            "Make room, or set PROMPTMIX_HOME to another folder."
        ) from error
