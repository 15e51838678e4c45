"""Block-by-block checksums, for large files of which only scattered pieces are read.

A file's checksum is the checksum of its list of block sums. That list is saved beside it as
NAME.sums. It only saves time: if it is missing, the whole file is read to compute it again.
"""

import functools
import os
from collections.abc import Hashable
from itertools import repeat
from operator import add
from pathlib import Path
from typing import Any, BinaryIO

from xxhash import xxh3_64_digest

from ...system import log
from ...system.checksums import checksum
from ...system.home_cache import read_cached, try_write_cached

SUMS_SUFFIX = ".sums"
# Part of the stored format. A random row of a large file costs a block for each of its buffers.
_BLOCK = 2**13
_SUM = 4
_BLOCKS_AT_ONCE = 32


def block_sums(content: Any) -> bytes:
    view = memoryview(content)
    starts = range(0, len(view), _BLOCK)
    return b"".join([xxh3_64_digest(view[at : at + _BLOCK])[:_SUM] for at in starts])


def file_sums(file: BinaryIO) -> bytes:
    chunks = iter(lambda: file.read(_BLOCK * _BLOCKS_AT_ONCE), b"")
    return b"".join(map(block_sums, chunks))


def keep_sums(path: Path, sums: bytes) -> str:
    """Saves the block sums beside the file if it can, and returns the file's checksum."""
    try_write_cached(path.with_suffix(SUMS_SUFFIX), sums, bytes)
    return checksum(sums)


def blocks_checksum(file: BinaryIO) -> str:
    return checksum(file_sums(file))


class CheckedFile:
    """Checks each block when it is first read, and raises ValueError if it is damaged.

    It holds no descriptor. Without a checksum, only the size is checked.
    """

    def __init__(self, path: Path, size: int, expected: str | None) -> None:
        self.path, self._name, self._size, self._expected = path, str(path), size, expected
        self._sums = b""
        self._version: tuple[int, int] | None = None
        self._unchecked = bytearray()
        # Keys, chosen by callers, of parts that they have checked. Cleared when the file changes.
        self.sound_parts: set[Hashable] = set()

    def open(self) -> int:
        """A descriptor for `read` and `check`, which the caller closes."""
        descriptor = os.open(self._name, os.O_RDONLY)
        try:
            self.recognise(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def recognise(self, descriptor: int) -> None:
        """Prepares to check reads from `descriptor`. A file that has changed is checked again."""
        stat = os.fstat(descriptor)
        if stat.st_size != self._size:
            raise ValueError(f"{stat.st_size:,} bytes in place of {self._size:,}")
        if self._expected and self._version != (stat.st_ino, stat.st_mtime_ns):
            self._sums = self._sums or self._find_sums()
            self._unchecked = bytearray(b"\1") * (len(self._sums) // _SUM)
            self.sound_parts = set()
            self._version = stat.st_ino, stat.st_mtime_ns

    def read(self, descriptor: int, size: int, position: int) -> bytes:
        first, end = position // _BLOCK, (position + size - 1) // _BLOCK + 1
        if 1 in self._unchecked[first:end]:
            skipped = position % _BLOCK
            content = self._read_blocks(descriptor, first, end)[skipped : skipped + size]
        else:
            content = os.pread(descriptor, size, position)
        if len(content) != size:
            raise ValueError("it is cut short")
        return content

    def read_many(self, descriptor: int, sizes: list[int], positions: list[int]) -> bytes:
        """Reads several pieces and joins them, which is faster once their blocks are checked."""
        if len(sizes) == 1:
            return self.read(descriptor, sizes[0], positions[0])
        first, end = min(positions) // _BLOCK, max(map(add, positions, sizes)) // _BLOCK + 1
        read = self.read if 1 in self._unchecked[first:end] else os.pread
        content = b"".join(map(read, repeat(descriptor), sizes, positions))
        if len(content) != sum(sizes):
            raise ValueError("it is cut short")
        return content

    def check(self, descriptor: int, size: int, position: int) -> None:
        """Checks bytes that the caller reads through a memory map, without touching its pages."""
        first, end = position // _BLOCK, (position + size - 1) // _BLOCK + 1
        while (first := self._unchecked.find(1, first, end)) >= 0:
            self._read_blocks(descriptor, first, min(end, first + _BLOCKS_AT_ONCE))

    def _read_blocks(self, descriptor: int, first: int, end: int) -> bytes:
        content = os.pread(descriptor, (end - first) * _BLOCK, first * _BLOCK)
        sums = xxh3_64_digest(content)[:_SUM] if end - first == 1 else block_sums(content)
        if sums != self._sums[first * _SUM : end * _SUM]:
            raise ValueError("its checksum differs")
        self._unchecked[first:end] = bytes(len(sums) // _SUM)
        return content

    def _find_sums(self) -> bytes:
        place = self.path.with_suffix(SUMS_SUFFIX)
        kept: bytes | None = read_cached(place, bytes)
        if kept is not None and checksum(kept) == self._expected:
            return kept
        with self.path.open("rb") as file:
            sums = file_sums(file)
        if checksum(sums) != self._expected:
            raise ValueError("its checksum differs")
        if kept is not None:
            log.warn(f"{place} is damaged, and is made again.")
        keep_sums(self.path, sums)
        return sums


# Shared, so that a process checks a block once, however many tasks and jobs read it.
checked_file = functools.lru_cache(maxsize=2**16)(CheckedFile)
