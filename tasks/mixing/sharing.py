"""Shares work between the processes of one machine that all need the same numbered results.

A result is a file in a private temporary folder, locked while it is made. Anything that goes wrong
with that costs only time: the process then makes the result itself.
"""

import os
import pickle
import stat
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, TypeVar

from ..errors import PromptmixError
from ..locks import LockError, locked

Result = TypeVar("Result")
# Older files were left by a killed process.
_ABANDONED_SECONDS = 3600


class SharedWork:
    def __init__(self, key: str, processes: int) -> None:
        """`key` is a digest of all that decides the results."""
        self._key, self.processes = key, processes
        self._process: int | None = None
        self._made: dict[int, Path] = {}

    def get(self, number: int, make: Callable[[int], Result], count: int | None) -> Result:
        """Returns `make(number)`. If another process is making it, makes a later one meanwhile."""
        try:
            self._start()
            self._forget(number - 2 * self.processes)
            # Read first: trying to make it would lock it, and another process would then take it
            # for unfinished, and hold everyone up by making a later one.
            if ready := self._read(number, wait=False):
                return ready[0]  # type: ignore[no-any-return]
            stop = number + self.processes
            for ahead in range(number, min(stop, count or stop)):
                try:
                    if made := self._make_if_free(ahead, make):
                        if ahead == number:
                            return made[0]
                        break
                    if ahead == number and (ready := self._read(number, wait=False)):
                        return ready[0]  # type: ignore[no-any-return]
                except PromptmixError:
                    if ahead == number:
                        raise
                    break  # The error is raised when that number is asked for.
            if ready := self._read(number, wait=True):
                return ready[0]  # type: ignore[no-any-return]
        except OSError:
            pass
        return make(number)

    def _start(self) -> None:
        if self._process == os.getpid():
            return
        self._folder = Path(tempfile.gettempdir(), f"promptmix-{os.getuid()}")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        # Unpickling runs code, so nobody else may have written there.
        status = self._folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
            raise PermissionError(self._folder)
        for path in self._folder.iterdir():
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        self._process, self._made = os.getpid(), {}
        # Unlike atexit, it also runs when a DataLoader's worker ends.
        Finalize(self, _remove, [self._made], exitpriority=0)

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._key}-{number}"

    def _make_if_free(self, number: int, make: Callable[[int], Result]) -> tuple[Result] | None:
        """None if another process has made it, or is making it."""
        path = self._path(number)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(path, wait=False))
            except LockError:
                return None
            file = stack.enter_context(path.open("ab"))
            if file.tell():
                return None
            self._made[number] = path
            result = make(number)
            pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)
            return (result,)

    def _read(self, number: int, wait: bool) -> tuple[Any] | None:
        path = self._path(number)
        try:
            with path.open("rb") as file, locked(path, shared=True, wait=wait):
                return (pickle.load(file),)
        # It is not begun or not finished, or its maker was stopped.
        except (FileNotFoundError, LockError, EOFError, pickle.UnpicklingError):
            return None

    def _forget(self, before: int) -> None:
        for number in [number for number in self._made if number < before]:
            self._made.pop(number).unlink(missing_ok=True)


def _remove(files: dict[int, Path]) -> None:
    for path in files.values():
        path.unlink(missing_ok=True)
