"""File locks between runs, on one machine or on several that share a disk."""

import os
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from . import log
from .errors import PromptmixError

# A holder that shows no sign of life for this long is taken to be dead.
EXPIRY_SECONDS = 12.0


class LockError(PromptmixError):
    """Another run holds a lock, or has taken it over."""


@contextmanager
def cache_lock(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Saves processes from doing the same work at once. That work must be safe without the lock.

    It is the kernel's lock, which is cheap and ends with its holder, but which Lustre and NFS may
    refuse or apply to one machine only. Without `wait`, raises `LockError` if it is held.
    """
    import filelock

    with ExitStack() as stack:
        with suppress(OSError):
            try:
                # Its substitute for a missing flock would outlive a run killed on another machine.
                lock = filelock.FileLock(path, blocking=wait, fallback_to_soft=False)
                stack.enter_context(lock.acquire(poll_interval=0.005))
            except filelock.Timeout:
                raise _refusal(path) from None
        yield


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[Callable[[], None]]:
    """Holds the lock `path` against runs on any machine. Its folder must exist.

    Args:
        shared: Other shared holders may hold it at the same time.
        wait: If false, waits only until a dead holder would have expired, then raises `LockError`.

    Yields a function that raises `LockError` if this run stalled for so long that another took the
    lock over. Call it before doing what only one run may do.
    """
    import filelock

    beat, since = EXPIRY_SECONDS / 8, time.strftime("%Y-%m-%d %H:%M:%S %Z")
    holder = f"process {os.getpid()} on {socket.gethostname()} since {since}"
    lease = filelock.SoftReadWriteLock(
        path,
        is_singleton=False,
        heartbeat_interval=beat,
        stale_threshold=EXPIRY_SECONDS,
        poll_interval=beat / 16,
    )

    def check() -> None:
        # The lease learns of its loss only at its next heartbeat.
        if lease.compromise or _holder_of(path) not in (holder, ""):
            raise LockError(
                f"This run stalled for over {EXPIRY_SECONDS:.0f} s, and another took over {path}. "
                "Start it again if the other has ended."
            )

    def close() -> None:
        """Leaves nothing for a copy to inherit, or for another account to fail to read."""
        with suppress(OSError), closing(lease):  # After an error, the lease expires.
            lease.release(force=True)
            lease.acquire_write(blocking=False)  # Fails if another run has it by now.
            shutil.rmtree(Path(f"{path}.rw").rename(f"{path}.{os.urandom(8).hex()}"))

    with ExitStack() as stack:
        stack.callback(close)
        try:
            _acquire(path, lease.acquire_read if shared else lease.acquire_write, wait)
        # A lease needs hard links and fsync, which a mounted bucket lacks, and has one owner.
        except OSError:
            if not shared:
                stack.enter_context(cache_lock(path, wait=wait))
        else:
            with suppress(LockError):  # Keeps out the runs that can take only this lock.
                stack.enter_context(cache_lock(path, wait=False))
        with suppress(OSError):
            path.write_text(holder)
        stack.callback(_remove_name, path, holder)
        yield check


def _refusal(path: Path) -> LockError:
    return LockError(f"Another run is at work: {_held(path)}. Try again when it has ended.")


def _held(path: Path) -> str:
    return f"{path} is held by {_holder_of(path) or 'another process'}"


def _holder_of(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _remove_name(path: Path, holder: str) -> None:
    if _holder_of(path) == holder:
        with suppress(OSError):
            path.unlink()


def _acquire(path: Path, acquire: Callable[[float], object], wait: bool) -> None:
    with suppress(TimeoutError):
        acquire(EXPIRY_SECONDS / 16)
        return
    log.warn(
        f"Waiting for another run: {_held(path)}. If it is dead, this one goes on within "
        f"{EXPIRY_SECONDS:.0f} s."
    )
    try:
        acquire(-1 if wait else EXPIRY_SECONDS * 1.25)
    except TimeoutError:
        raise _refusal(path) from None
