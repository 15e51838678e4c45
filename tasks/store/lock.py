"""Stops pruning and preparing from running together. Many runs may prepare at once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .. import settings
from ..errors import StoreError
from ..locks import LockError, locked


@contextmanager
def writing_store() -> Iterator[None]:
    """Waits for pruning to end."""
    with _locked(shared=True):
        yield


@contextmanager
def pruning_store() -> Iterator[None]:
    with _locked(shared=False):
        yield


@contextmanager
def _locked(shared: bool) -> Iterator[None]:
    path = settings.home() / "store" / "lock"
    with ExitStack() as stack:
        # A read-only store is still usable, and a full one can be pruned.
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(locked(path, shared=shared, wait=shared))
            except LockError as error:
                raise StoreError(
                    f"Another run is at work in the store: {error}. Prune when it has ended."
                ) from None
        yield
