"""Small files under `PROMPTMIX_HOME`, which save other processes from doing work again.

Each holds its own checksum. One that is missing or damaged is made again.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from . import log, settings
from .checksums import seal, unseal
from .errors import PromptmixError, SourceError
from .files import LOCAL, failed_to_write
from .locks import cache_lock

_Value = TypeVar("_Value")

# Raise this when a record's layout changes, or when a file would be read into different rows.
VERSION = 1


def rows_digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps([VERSION, *values]).encode()).hexdigest()[:32]


def record_path(kind: str, *key: Any) -> Path:
    return settings.home() / "rows" / f"v{VERSION}" / kind / f"{rows_digest(*key)}.json"


def read_cached(path: Path, decode: Callable[[bytes], Any] = unseal) -> Any:
    """None if the file is missing, or if it is damaged: `decode` then raises ValueError."""
    try:
        return decode(path.read_bytes())
    except OSError:
        return None
    except (ValueError, zlib.error) as error:
        log.warn_once(f"{path} is damaged ({error}), and is made again.")
        return None


def write_cached(path: Path, value: Any) -> None:
    with writing_in_home(path.parent, SourceError):
        LOCAL.write(path, seal(value))


def try_write_cached(path: Path, value: Any, encode: Callable[[Any], bytes] = seal) -> None:
    """Like `write_cached`, but ignores a full or read-only disk. For what only saves time."""
    with suppress(OSError):
        LOCAL.write(path, encode(value))


def cached(path: Path, compute: Callable[[], _Value]) -> _Value:
    """The file's value, which is computed and saved if there is none."""
    if (value := read_cached(path)) is None:
        try_write_cached(path, value := compute())
    return cast(_Value, value)


@contextmanager
def home_lock(lock: Path, kind: type[PromptmixError]) -> Iterator[None]:
    """One process at a time makes what is kept beside `lock`. A failed write raises `kind`."""
    with writing_in_home(lock.parent, kind):
        lock.parent.mkdir(parents=True, exist_ok=True)
        with cache_lock(lock):
            yield


@contextmanager
def writing_in_home(folder: Path, kind: type[PromptmixError]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not failed_to_write(error, settings.home()):
            raise
        raise kind(
            f"Cannot write in {folder} ({error.strerror or error}). "
            "Make room, or set PROMPTMIX_HOME to another folder. What is finished is kept."
        ) from error
