"""Hashes of users' files, and a check that they do not change while they are read."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import PromptmixError, SourceError
from ..stamps import Stamp, open_and_keep
from .records import recall, record_path, remember_if_possible

# Files up to this size are always hashed, which is as fast as reading a cached hash.
_ALWAYS_HASH_BYTES = 2**20


def content_hash(path: Path) -> str:
    try:
        stamp = Stamp.of(path)
        if not stamp.is_settled():
            return hash_file(path)
        if stamp.size <= _ALWAYS_HASH_BYTES:
            return _hash_once(path, stamp)
        note = record_path("hashes", str(path), stamp.inode, stamp.size, stamp[2:])
        return _noted_hash(path, note)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}. Check the path.") from error


def hash_file(path: Path) -> str:
    with open_and_keep(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def unchanged(paths: Sequence[Path], hashes: Sequence[str]) -> Iterator[None]:
    """Raises if the files differ from `hashes`, or change while the block runs."""
    before = _stamps(paths)

    def check() -> None:
        for path, stamp, content in zip(paths, before, hashes, strict=True):
            if _stamps([path]) != [stamp] or content_hash(path) != content:
                raise changed_while_read(path) from None

    try:
        yield
    except PromptmixError:
        check()  # A half-written file usually fails to parse, so report the change instead.
        raise
    check()


def changed_while_read(path: Path | str) -> SourceError:
    return SourceError(
        f"{path} changed while it was being read. Run the command again once it is fully written."
    )


@functools.lru_cache(maxsize=4096)
def _hash_once(path: Path, stamp: Stamp) -> str:
    return hash_file(path)


@functools.lru_cache(maxsize=4096)  # In case PROMPTMIX_HOME is read-only.
def _noted_hash(path: Path, note: Path) -> str:
    if not isinstance(content := recall(note), str):
        remember_if_possible(note, content := hash_file(path))
    return content


def _stamps(paths: Sequence[Path]) -> list[Stamp]:
    try:
        return list(map(Stamp.of, paths))
    except OSError as error:
        raise SourceError(f"{error.filename}: {error.strerror}. Check the path.") from error
