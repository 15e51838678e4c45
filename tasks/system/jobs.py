"""Independent jobs, run on this machine's cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any, Generic, Protocol, TypeVar

from .errors import StoreError, option
from .progress import progress

Result = TypeVar("Result", covariant=True)
_RESULTS_AHEAD = 8
# The function that a worker of `prefetched` calls. It is sent once, when the worker starts.
_function: list[Callable[[int], Any]] = []


class Job(Protocol[Result]):
    """A picklable unit of work, whose output is the same whenever and wherever it runs."""

    @property
    def weight(self) -> int:
        """Its cost, relative to the jobs that run with it."""

    def run(self) -> Result: ...


@dataclass(frozen=True)
class Call(Generic[Result]):
    """A job that is one call, such as a `partial` of a module's function."""

    run: Callable[[], Result]
    weight: int


class Runner(Protocol):
    def run(self, label: str, jobs: Sequence[Job[Result]]) -> Iterator[tuple[int, Result]]:
        """Each job's position in `jobs` with its result, as they finish."""


@dataclass(frozen=True)
class LocalRunner:
    # None means one for each core.
    workers: int | None = None

    def run(self, label: str, jobs: Sequence[Job[Result]]) -> Iterator[tuple[int, Result]]:
        if not jobs:
            return
        workers = min(self.workers or core_count(), len(jobs))
        total = sum(job.weight for job in jobs)
        # A daemon, such as a worker of PyTorch's DataLoader, may not have children.
        if workers == 1 or multiprocessing.current_process().daemon:
            with progress(label, total) as advance:
                for position, job in enumerate(jobs):
                    yield position, job.run()
                    advance(job.weight)
            return

        with _pool(workers) as submit:
            # Submitting forks, so it comes before the progress bar starts its thread.
            positions = {submit(job.run): position for position, job in enumerate(jobs)}
            with progress(label, total) as advance:
                for future in as_completed(positions):
                    position = positions.pop(future)
                    yield position, future.result()
                    advance(jobs[position].weight)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def prefetched(
    function: Callable[[int], Result], numbers: range, workers: int
) -> Iterator[Iterator[Result]]:
    """Yields `map(function, numbers)`, computed ahead in `workers` processes."""
    if not workers:
        yield map(function, numbers)
        return

    def results() -> Iterator[Result]:
        while pending:
            pending.extend(islice(submitted, 1))
            yield pending.popleft().result()

    with _pool(workers, function) as submit:
        submitted = (submit(partial(_call, number)) for number in numbers)
        pending = deque(islice(submitted, _RESULTS_AHEAD * workers))
        yield results()


def _call(number: int) -> Any:
    return _function[0](number)


@contextmanager
def _pool(
    workers: int, *function: Callable[[int], Any]
) -> Iterator[Callable[[Callable[[], Result]], Future[Result]]]:
    """Yields a function that submits a call."""
    # Fork inherits the imports and the vocabulary, but is unsafe once a framework has threads.
    can_fork = sys.platform == "linux" and not {"tensorflow", "torch"} & sys.modules.keys()
    context = multiprocessing.get_context("fork" if can_fork else "spawn")
    pool = ProcessPoolExecutor(workers, context, _start_worker, function)

    def submit(call: Callable[[], Result]) -> Future[Result]:
        # A worker that this starts inherits the blocked SIGINT, and so never sees Ctrl-C.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        # A spawned one would import `__main__`, and run the user's script again.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            return pool.submit(call)
        finally:
            sys.modules["__main__"] = main
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        yield submit
    except BrokenProcessPool:
        raise StoreError(
            "A worker process was killed, perhaps for lack of memory. Run the command again "
            f"with fewer workers ({option('workers')}): finished work is kept."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(*function: Callable[[int], Any]) -> None:
    _function[:] = function
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The pool catches SystemExit.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
