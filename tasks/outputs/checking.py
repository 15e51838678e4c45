"""Verifies many files in parallel."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..checksums import Verdict
from ..progress import progress

# Reading and hashing release the GIL, and shared file systems are fastest with many readers.
_READERS = 8


class Check(NamedTuple):
    # The bytes that it reads, for progress.
    size: int
    run: Callable[[], Verdict]

    @classmethod
    def known(cls, verdict: Verdict) -> "Check":
        return cls(0, lambda: verdict)


def run_checks(checks: Sequence[Check]) -> list[Verdict]:
    """Runs the checks, and returns their verdicts in the same order."""
    if not checks:
        return []
    verdicts, pool = [], ThreadPoolExecutor(_READERS)
    try:
        with progress("Verifying", sum(check.size for check in checks)) as advance:
            for check, verdict in zip(checks, pool.map(lambda c: c.run(), checks), strict=True):
                verdicts.append(verdict)
                advance(check.size)
    finally:
        pool.shutdown(cancel_futures=True)
    return verdicts


def left_overs(name: str, paths: Iterable[Path], detail: str) -> list[Check]:
    return [Check.known(Verdict(name, str(path), "left-over", detail)) for path in sorted(paths)]


def size_of(path: Path) -> int:
    """A file's size for the progress bar, or 0 if it cannot be read."""
    try:
        return path.stat().st_size
    except OSError:
        return 0


def is_bad(verdict: Verdict) -> bool:
    return verdict.state in ("damaged", "missing")


def describe(verdict: Verdict) -> str:
    """Such as `out/train.jsonl is damaged (its checksum differs)`."""
    return f"{verdict.path} is {verdict.state}" + (f" ({verdict.detail})" if verdict.detail else "")
