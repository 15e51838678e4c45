"""Hashes of users' files, and a check that they do not change while they are read."""

import functools
import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..system.errors import SourceError
from ..system.home_cache import cached, record_path

# Files up to this size are always hashed, which is as fast as reading a cached hash.
_ALWAYS_HASH_BYTES = 2**20
# Timestamps have a resolution of one second on Lustre, and two on FAT.
_TICK_NS = 2 * 10**9


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        stat = path.stat()
        return cls(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def content_hash(path: Path) -> str:
    """Like `hash_file`, but reads the file again only if it has changed."""
    stamp = _stamp(path)
    # A file written just now could change again and keep its timestamps.
    is_settled = abs(time.time_ns() - stamp.changed) >= _TICK_NS
    return _settled_hash(path, stamp) if is_settled else hash_file(path)


def hash_file(path: Path) -> str:
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def unchanged(paths: Sequence[Path], hashes: Sequence[str]) -> Iterator[None]:
    """Raises if the files differ from `hashes`, or change while the block runs."""
    before = list(map(_stamp, paths))

    def check() -> None:
        for path, stamp, content in zip(paths, before, hashes, strict=True):
            if _stamp(path) != stamp or content_hash(path) != content:
                raise changed_while_read(path) from None

    try:
        yield
    except SourceError:
        check()  # A half-written file usually fails to parse, so report the change instead.
        raise
    check()


def changed_while_read(path: Path | str) -> SourceError:
    return SourceError(
        f"{path} changed while it was being read. Run the command again once it is fully written."
    )


@functools.lru_cache(maxsize=4096)
def _settled_hash(path: Path, stamp: Stamp) -> str:
    if stamp.size <= _ALWAYS_HASH_BYTES:
        return hash_file(path)
    record = record_path("hashes", str(path), stamp.inode, stamp.size, stamp[2:])
    return cached(record, lambda: hash_file(path))


def _stamp(path: Path) -> Stamp:
    with _reading(path):
        return Stamp.of(path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}. Check the path.") from error
