"""Divides the making of some tables among the processes of one machine that all need them.

Whoever locks a table's note first makes the table, and keeps it in a file without a name, which the
kernel frees however the process ends. The note says where others find that file, and stays locked
for as long as they can. Anything that goes wrong costs only time: the table is then made again.
"""

import fcntl
import os
import stat
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

Make = Callable[[], pa.Table]
# A process that lags still finds the tables of this many calls.
_KEPT_CALLS = 2


class SharedWork:
    def __init__(self) -> None:
        self._process: int | None = None
        # The open notes and files of each call.
        self._kept = deque[ExitStack]()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedWork, ()

    def tables(self, jobs: Mapping[str, Make]) -> list[pa.Table]:
        """The result of each job. Its key is a digest of all that decides it."""
        found: dict[str, pa.Table | None] = {}
        with suppress(OSError):
            folder = self._start()
            for key, make in jobs.items():
                found[key] = self._make_if_free(folder / key, make)
            for key in jobs:
                found[key] = found[key] or _receive(folder / key)
        return [found.get(key) or make() for key, make in jobs.items()]

    def _start(self) -> Path:
        folder = Path(tempfile.gettempdir(), f"promptmix-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        # Another user could otherwise choose what is trained on.
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
            raise PermissionError(folder)
        if self._process != os.getpid():
            self._process = os.getpid()
            # Unlike atexit, it also runs when a DataLoader's worker ends.
            Finalize(self, _release, [folder, self._kept, 0], exitpriority=0)
        _release(folder, self._kept, _KEPT_CALLS - 1)
        self._kept.append(ExitStack())
        return folder

    def _make_if_free(self, path: Path, make: Make) -> pa.Table | None:
        """None if a living process has made it, or is making it."""
        with ExitStack() as files:
            if not _try_lock(note := files.enter_context(path.open("a"))):
                return None
            table, sink = make(), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            file = files.enter_context(tempfile.TemporaryFile(buffering=0, dir=path.parent))
            file.write(content := sink.getvalue())
            note.truncate(0)
            place = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            print(place, xxh3_64_hexdigest(content), file=note, flush=True)
            fcntl.flock(note, fcntl.LOCK_SH)
            self._kept[-1].push(files.pop_all())
        return table


def _receive(path: Path) -> pa.Table | None:
    with suppress(OSError, ValueError), path.open() as note:
        fcntl.flock(note, fcntl.LOCK_SH)  # Waits for its maker.
        place, checksum = note.read().split()
        if Path(place).is_file():
            content = Path(place).read_bytes()
            if xxh3_64_hexdigest(content) == checksum:
                return pa.ipc.open_stream(content).read_all()
    return None


def _release(folder: Path, kept: deque[ExitStack], calls: int) -> None:
    """Closes all but the last `calls`, and removes the notes that nobody holds."""
    while len(kept) > calls:
        kept.popleft().close()
    for path in folder.glob("*"):
        with suppress(OSError), path.open() as note:
            if _try_lock(note):
                path.unlink()


def _try_lock(note: IO[str]) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
