"""Shares work between the processes of one machine that all need the same numbered tables.

A table is a file in a private temporary folder. Its maker locks it exclusively while making it, and
keeps a shared lock from then on. The kernel drops both when the maker dies, so a file that nobody
holds is never read. Anything that goes wrong costs only time: the table is then made again.
"""

import fcntl
import os
import stat
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from ..system.errors import PromptmixError

_CHECKSUM_BYTES = 4


class SharedWork:
    def __init__(self, key: str, processes: int) -> None:
        """`key` is a digest of all that decides the tables."""
        self._key, self.processes = key, processes
        self._process: int | None = None
        self._made: dict[int, tuple[Path, BinaryIO]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedWork, (self._key, self.processes)

    def get(self, number: int, make: Callable[[int], pa.Table], count: int | None) -> pa.Table:
        """Returns `make(number)`. If another process is making it, makes a later one meanwhile."""
        with suppress(OSError):
            self._start()
            _remove(self._made, [old for old in self._made if old < number - 2 * self.processes])
            if (table := self._make_if_free(number, make)) is not None:
                return table
            with self._path(number).open("rb") as file:
                if not _try_lock(file, fcntl.LOCK_SH):
                    stop = number + self.processes
                    self._make_one_of(range(number + 1, min(stop, count or stop)), make)
                    fcntl.flock(file, fcntl.LOCK_SH)
                content = memoryview(file.read())
            data, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
            if data and checksum == _checksum(data):
                return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
        return make(number)

    def _start(self) -> None:
        if self._process == os.getpid():
            return
        self._folder = Path(tempfile.gettempdir(), f"promptmix-{os.getuid()}")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # Another user could otherwise choose what is trained on.
        status = self._folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
            raise PermissionError(self._folder)
        for path in self._folder.iterdir():  # Clears what killed processes left.
            with suppress(OSError), path.open("rb") as file:
                if _try_lock(file, fcntl.LOCK_EX):
                    path.unlink()
        self._process, self._made = os.getpid(), {}
        # Unlike atexit, it also runs when a DataLoader's worker ends.
        Finalize(self, _remove, [self._made], exitpriority=0)

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._key}-{number}"

    def _make_one_of(self, numbers: range, make: Callable[[int], pa.Table]) -> None:
        with suppress(PromptmixError):  # The error is raised when that number is asked for.
            for number in numbers:
                if self._make_if_free(number, make) is not None:
                    return

    def _make_if_free(self, number: int, make: Callable[[int], pa.Table]) -> pa.Table | None:
        """None if a living process has made it, or is making it."""
        path = self._path(number)
        file = path.open("ab")
        if not _try_lock(file, fcntl.LOCK_EX):
            file.close()
            return None
        self._made[number] = path, file
        try:
            table, sink = make(number), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            data = memoryview(sink.getvalue())
            file.truncate(0)
            file.writelines([data, _checksum(data)])
            file.flush()
            fcntl.flock(file, fcntl.LOCK_SH)
        except BaseException:
            _remove(self._made, [number])
            raise
        return table


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _checksum(data: memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def _remove(made: dict[int, tuple[Path, BinaryIO]], numbers: list[int] | None = None) -> None:
    for number in list(made) if numbers is None else numbers:
        path, file = made.pop(number)
        path.unlink(missing_ok=True)
        file.close()
