"""The content of users' files, which may be rewritten while they are read."""

import functools
import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import PromptmixError, SourceError
from .records import recall, record_path, remember_if_possible

_ALWAYS_HASH_BYTES = 2**20
# Lustre keeps a file's times in whole seconds, and FAT in twos.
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
    try:
        stamp = Stamp.of(path)
        # A file that was written in this tick of the clock can change again and keep its stamp.
        if stamp.size <= _ALWAYS_HASH_BYTES or abs(time.time_ns() - stamp.changed) < _TICK_NS:
            return hash_file(path)
        note = record_path("hashes", str(path), stamp.inode, stamp.size, stamp[2:])
        return _noted_hash(path, note)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}. Check the path.") from error


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def unchanged(paths: Sequence[Path], hashes: Sequence[str]) -> Iterator[None]:
    """Raises unless the files have that content for as long as the block reads them."""
    before = _stamps(paths)

    def check() -> None:
        for path, stamp, content in zip(paths, before, hashes, strict=True):
            if _stamps([path]) != [stamp] or content_hash(path) != content:
                raise changed_while_read(path) from None

    try:
        yield
    except PromptmixError:
        check()  # Half a file is seldom well formed.
        raise
    check()


def changed_while_read(path: Path | str) -> SourceError:
    return SourceError(
        f"{path} changed while it was being read. Run the command again once it is fully written."
    )


@functools.lru_cache(maxsize=4096)  # For a home in which no note can be written.
def _noted_hash(path: Path, note: Path) -> str:
    if not isinstance(content := recall(note), str):
        remember_if_possible(note, content := hash_file(path))
    return content


def _stamps(paths: Sequence[Path]) -> list[Stamp]:
    try:
        return list(map(Stamp.of, paths))
    except OSError as error:
        raise SourceError(f"{error.filename}: {error.strerror}. Check the path.") from error
