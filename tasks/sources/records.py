"""Small JSON notes under `PROMPTMIX_HOME/rows` that spare the next process some work."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import settings
from ..errors import SourceError
from ..files import atomic_path

# Raise this when a note's layout changes, or when a file would be read into different rows.
VERSION = 1


def rows_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, *values]).encode()).hexdigest()[:32]


def record_path(kind: str, *key: Any) -> Path:
    return settings.home() / "rows" / f"v{VERSION}" / kind / f"{rows_digest(*key)}.json"


def recall(path: Path) -> Any:
    """The note, or None if it is missing or damaged and must be made again."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def remember(path: Path, value: Any) -> None:
    with _writing(path), atomic_path(path) as scratch:
        scratch.write_text(json.dumps(value), encoding="utf-8")


@contextmanager
def making(path: Path) -> Iterator[None]:
    """Keeps other processes waiting, so that the work behind a note is done once."""
    from filelock import FileLock

    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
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
