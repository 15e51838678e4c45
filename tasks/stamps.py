"""Detects whether a file has changed, and avoids reading an unchanged one twice."""

import io
import time
from pathlib import Path
from typing import NamedTuple

# Timestamps have a resolution of one second on Lustre, and two on FAT.
_TICK_NS = 2 * 10**9
_MOST_KEPT_BYTES = 2**24


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        stat = path.stat()
        return cls(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    def is_settled(self) -> bool:
        """False for a file written just now, which could change again and keep its timestamps."""
        return abs(time.time_ns() - self.changed) >= _TICK_NS


# The last small file that `open_and_keep` read.
_kept: dict[Path, tuple[Stamp, bytes]] = {}


def open_and_keep(path: Path) -> io.BufferedIOBase:
    """Opens a file, and caches a small one for `open_kept`: it is often hashed and then parsed."""
    stamp = Stamp.of(path)
    if not (0 < stamp.size <= _MOST_KEPT_BYTES and stamp.is_settled()):
        return path.open("rb")
    _kept.clear()
    _kept[path] = stamp, (content := path.read_bytes())
    return io.BytesIO(content)


def open_kept(path: Path) -> io.BufferedIOBase:
    """From memory if the file was kept and has not changed since, else from the disk."""
    if (kept := _kept.get(path)) and kept[0] == Stamp.of(path):
        return io.BytesIO(kept[1])
    return path.open("rb")
