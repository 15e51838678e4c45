"""Fills the store, which is under `PROMPTMIX_HOME` and serves every experiment."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ..errors import StoreError
from ..examples.planner import Failure, TaskSplit
from ..jobs import Runner
from ..locks import LockError, locked
from .entry import store_root
from .filling import Filled, fill_entries
from .stored_split import mark_used


def fill_store(splits: Sequence[TaskSplit], runner: Runner) -> tuple[list[Filled], list[Failure]]:
    try:
        with store_lock(shared=True):
            filled, failures = fill_entries(splits, store_root(), runner)
    except OSError as error:
        raise StoreError(
            f"Cannot write in {store_root()} ({error.strerror or error}). Make room, or set "
            "PROMPTMIX_HOME to another folder. The next run goes on from what is finished."
        ) from None
    for each in filled:
        mark_used(each.stored.folder)
        if each.audio is not None:
            mark_used(each.audio.folder)
    return filled, failures


@contextmanager
def store_lock(*, shared: bool) -> Iterator[None]:
    """Many runs may prepare at once, and wait for pruning. Pruning refuses to wait for them."""
    path = store_root().parent / "lock"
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
