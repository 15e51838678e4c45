"""Independent jobs, run on this machine's cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass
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

        pool = ProcessPoolExecutor(workers, _start_method(), initializer=_start_worker)
        try:
            # Submitting forks, so it comes before the progress bar starts its thread.
            with _starting_workers():
                positions = {pool.submit(job.run): position for position, job in enumerate(jobs)}
            with progress(label, total) as advance:
                for future in as_completed(positions):
                    position = positions.pop(future)
                    yield position, future.result()
                    advance(jobs[position].weight)
        except BrokenProcessPool:
            raise _killed() from None
        finally:
            pool.shutdown(cancel_futures=True)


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
    pool = ProcessPoolExecutor(workers, _start_method(), _start_worker, (function,))
    ahead = _RESULTS_AHEAD * workers

    def results() -> Iterator[Result]:
        try:
            for done in range(len(numbers)):
                later = numbers[done + ahead : done + ahead + 1]
                with _starting_workers():
                    pending.extend(pool.submit(_call, number) for number in later)
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise _killed() from None

    try:
        with _starting_workers():
            pending = deque(pool.submit(_call, number) for number in numbers[:ahead])
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)


def _call(number: int) -> Any:
    return _function[0](number)


def _killed() -> StoreError:
    return StoreError(
        "A worker process was killed, perhaps for lack of memory. Run the command again "
        f"with fewer workers ({option('workers')}): finished work is kept."
    )


def _start_method() -> multiprocessing.context.BaseContext:
    """Fork inherits the imports and the vocabulary, but is unsafe once a framework has threads."""
    can_fork = sys.platform == "linux" and not {"tensorflow", "torch"} & sys.modules.keys()
    return multiprocessing.get_context("fork" if can_fork else "spawn")


@contextmanager
def _starting_workers() -> Iterator[None]:
    """Workers started in here never see Ctrl-C, and do not run the user's script again.

    They inherit the blocked SIGINT. A spawned worker would import `__main__`, which no job needs,
    so it is hidden.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_worker(*function: Callable[[int], Any]) -> None:
    _function[:] = function
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The pool catches SystemExit.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
