"""Keeps pruning apart from preparing. Any number of runs may prepare at once."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .. import settings
from ..errors import StoreError


@contextmanager
def writing_store() -> Iterator[None]:
    """Waits for pruning to end."""
    with _locked(fcntl.LOCK_SH):
        yield


@contextmanager
def pruning_store() -> Iterator[None]:
    with _locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
        yield


@contextmanager
def _locked(mode: int) -> Iterator[None]:
    path = settings.home() / "store" / "lock"
    with ExitStack() as stack:
        # A read-only store, or a file system without locks, is still usable.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                fcntl.flock(stack.enter_context(path.open("a+b")), mode)
            except BlockingIOError:
                raise StoreError(
                    f"Another run is at work in {path.parent}. Prune when it has ended."
                ) from None
        yield
