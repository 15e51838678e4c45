"""Progress of long work, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .log import plain

_SECONDS_BETWEEN_LINES = 10


def status(line: str) -> None:
    """Reports one step of long work, such as a download, that has no total to count towards."""
    print(plain(line), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int, *, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. Shows a bar, or lines if not a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield _Lines(label, total).advance if shown else lambda _: None
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(plain(label)), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def spinner(label: str) -> Iterator[Callable[[str], None]]:
    """For work with no known total. Gives a function to change the label shown on a terminal."""
    from rich.console import Console

    with Console(stderr=True).status(label) as shown:
        yield shown.update


class _Lines:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._printed = time.monotonic()

    def advance(self, amount: int) -> None:
        self._done += amount
        if time.monotonic() - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            status(f"{self._label}: {self._done / max(self._total, 1):.0%}")
