"""File locks between runs, on one machine or on several that share a disk.

`flock` is used where it works, but Lustre and NFS may refuse it, or apply it to one machine only.
So a holder also keeps a claim: a file beside the lock whose name says who it is, and which it
touches every few seconds. A run writes its own claim before it looks for others, so of two that
start together at least one sees the other. filelock's leases cannot serve: taking one over needs
RENAME_EXCHANGE, which neither file system has.
"""

import errno
import fcntl
import logging
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote, unquote
from weakref import WeakSet

from .errors import PromptmixError

_RENEW_SECONDS = 5.0
# A claim that has not been renewed for this long is a dead run's.
_EXPIRY_SECONDS = 60.0
_WARN_AFTER_SECONDS = 1.0
# 524 is the kernel's own ENOTSUPP, which some network file systems let out.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)
_CLAIM = r"\.(shared|alone)\.(\d+)\.(\d+)\.(\d+)\.[0-9a-f]+@(.*)\.lock"
# What 0.2.0 wrote in the lock itself where there is no flock: a process id, then a host.
_OLD_MARKER = re.compile(rb"(\d{1,9})\n([^?\n]+)")

_logger = logging.getLogger("promptmix")
_open_locks = WeakSet[BinaryIO]()


class LockError(PromptmixError):
    """Another run holds a lock, or has taken it over."""


@dataclass(frozen=True)
class _Holder:
    host: str
    pid: int
    since: float
    # Whether it is on this host and in this PID namespace.
    is_local: bool
    renewed: float = 0.0
    # False while it is still looking for other claims.
    has_won: bool = True

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(self.since))
        return f"process {self.pid} on {self.host} since {since}"

    def has_ended(self) -> bool:
        try:
            with suppress(PermissionError):
                if self.is_local:
                    os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        return False


@contextmanager
def locked(
    path: Path, *, shared: bool = False, wait: bool = True, quiet: bool = False
) -> Iterator[Callable[[], None]]:
    """Holds the lock `path`, whose folder must exist.

    Args:
        shared: Takes a shared lock, which other shared holders may hold at the same time.
        wait: If false, raises `LockError` when a live process holds the lock. It takes up to a
            minute to tell that a holder on another machine is dead.
        quiet: Does not log that it waits.

    Yields a function that raises `LockError` if this run stalled for so long that another took the
    lock over. Call it before doing what only one run may do.
    """
    with ExitStack() as stack:
        file = stack.enter_context(path.open("a+b", buffering=0))
        _open_locks.add(file)
        claim = _acquire(path, file, shared, wait, quiet)
        stack.callback(claim.unlink, missing_ok=True)
        released = threading.Event()
        renewing = threading.Thread(target=_keep_renewing, args=(claim, released), daemon=True)
        renewing.start()
        stack.callback(renewing.join)
        stack.callback(released.set)
        yield partial(_check, path, claim)


def _acquire(path: Path, file: BinaryIO, shared: bool, wait: bool, quiet: bool) -> Path:
    began, first_seen = time.monotonic(), dict[tuple[str, int], float]()
    while True:
        is_free = _flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        with ExitStack() as undo:
            if is_free is False:
                others = [holder for _, holder in _claims(path, shared) if not holder.has_ended()]
            else:
                claim = _claim_path(path, shared)
                undo.callback(claim.unlink, missing_ok=True)
                claim.touch(exist_ok=False)
                others = _live_holders(path, shared, claim)
                if not others and is_free is None:
                    others = _old_holders(path, file)
                if not others:
                    # A size of 1 marks the claim as the winner, and needs no disk space.
                    os.truncate(claim, 1)
                    undo.pop_all()
                    return claim
        if is_free:
            _flock(file, fcntl.LOCK_UN)
        holders = sorted((h for h in others if h.has_won), key=lambda holder: -holder.renewed)
        held = f"{path} is held by {holders[0] if holders else 'another process'}"
        is_alive = is_free is False or any(
            h.is_local or first_seen.setdefault((h.host, h.pid), h.renewed) != h.renewed
            for h in holders
        )
        if is_alive and not wait:
            raise LockError(held)
        waited = time.monotonic() - began
        if waited >= _WARN_AFTER_SECONDS and not quiet:
            quiet = True
            hint = f" If that run is dead, this one goes on within {_EXPIRY_SECONDS:.0f} s."
            _logger.warning("Waiting for another run: %s.%s", held, "" if is_alive else hint)
        # Random backoff, so that two runs that collided do not collide again.
        time.sleep(min(0.5, 0.005 + waited / 20) * random.SystemRandom().uniform(0.5, 1))


def _flock(file: BinaryIO, mode: int) -> bool | None:
    """Whether it was granted, or None if the file system has no such locks."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # SMB raises PermissionError.
        return False
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return None
        raise
    return True


def _claim_path(path: Path, shared: bool) -> Path:
    fields = ("shared" if shared else "alone", os.getpid(), int(time.time()), _pid_namespace())
    host = quote(socket.gethostname(), safe="")
    name = ".".join(map(str, (path.name, *fields, uuid.uuid4().hex[:12])))
    return path.with_name(f"{name}@{host}.lock")


def _claims(path: Path, shared: bool) -> Iterator[tuple[Path, _Holder]]:
    """The claims that conflict with a new one, which is `shared` or exclusive."""
    pattern = re.compile(re.escape(path.name) + _CLAIM)
    for claim in path.parent.iterdir():
        if not (match := pattern.fullmatch(claim.name)) or (shared and match[1] == "shared"):
            continue
        try:
            with suppress(PermissionError):
                claim.open("rb").close()  # Makes NFS ask the server, not its cache.
            status = claim.stat()
        except OSError as error:
            if _is_gone(error):
                continue
            raise
        host = unquote(match[5])
        is_local = (host, int(match[4])) == (socket.gethostname(), _pid_namespace())
        pid, since = int(match[2]), int(match[3])
        yield claim, _Holder(host, pid, since, is_local, status.st_mtime, status.st_size > 0)


def _live_holders(path: Path, shared: bool, own: Path) -> list[_Holder]:
    """The other live holders. Also deletes the claims of dead runs."""
    # The file system's clock, which also dated the other claims.
    now, live = own.stat().st_mtime, []
    for claim, holder in _claims(path, shared):
        if holder.has_ended() or now - holder.renewed > _EXPIRY_SECONDS:
            with suppress(OSError):
                claim.unlink()
        elif claim != own:
            live.append(holder)
    return live


def _old_holders(path: Path, file: BinaryIO) -> list[_Holder]:
    """The holder named in a 0.2.0 lock. It is never renewed, so only a local one can be checked."""
    if not (match := _OLD_MARKER.match(os.pread(file.fileno(), 300, 0))):
        return []
    pid, host = int(match[1]), match[2].decode(errors="replace")
    holder = _Holder(host, pid, os.fstat(file.fileno()).st_mtime, host == socket.gethostname())
    if holder.is_local and pid != os.getpid() and not holder.has_ended():
        return [holder]
    message = "promptmix: taking over %s, which promptmix 0.2.0 marked as held by %s."
    _logger.warning(f"{message} If that run is still going, stop it.", path, holder)
    file.truncate(0)
    return []


def _keep_renewing(claim: Path, released: threading.Event) -> None:
    while not released.wait(_RENEW_SECONDS):
        with suppress(OSError):
            os.utime(claim)


def _check(path: Path, claim: Path) -> None:
    try:
        os.utime(claim)
    except OSError as error:
        if not _is_gone(error):
            raise
        raise LockError(
            f"This run stalled for over {_EXPIRY_SECONDS:.0f} s, and another took over {path}. "
            "Start it again if the other has ended."
        ) from None


def _is_gone(error: OSError) -> bool:
    return error.errno in (errno.ENOENT, errno.ESTALE)


def _pid_namespace() -> int:
    """Containers may share a host name, but not their process ids."""
    try:
        return Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        return 0


def _close_inherited() -> None:
    """Closes locks after a fork, or a worker that outlives a killed run would keep holding them."""
    for file in list(_open_locks):
        file.close()


os.register_at_fork(after_in_child=_close_inherited)
