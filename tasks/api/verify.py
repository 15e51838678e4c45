"""`promptmix.verify`."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from ..evaluation.saved.checks import results_checks
from ..evaluation.saved.results_file import RESULTS_FILE
from ..outputs.folder_checks import cache_checks, export_checks, is_task_cache
from ..outputs.record import RECORD
from ..outputs.stream_file import stream_file_checks
from ..store.home import home_checks
from ..system import settings
from ..system.errors import StoreError, option
from ..system.manifest import FOLDER_MANIFEST
from ..system.option_types import PathLike
from ..system.results import Table
from ..system.verifying import Check, State, Verdict, run_checks
from ..training.folder import RunFolder, checkpoint_checks, model_checks
from ..training.state import OPTIMIZER_FILE, STATE_FILE
from .command import command

_REMEDIES = {
    "home": "Run your command again: it rebuilds the bad files that it needs.",
    "export": "Run the same `promptmix export` again: it rewrites only the bad files.",
    "cache": "Run the same `promptmix cache` again: it rewrites only the bad files.",
    "stream": "Delete it, and run the same `promptmix stream` again.",
    "run": "Run the same `promptmix train` again: it goes on from the latest sound checkpoint, "
    "and restores the model at the top. If none is sound, restore one from a copy.",
    "results": "Run the same `promptmix eval` again: it makes only the bad answers again. If "
    "results.json is damaged, restore it from a copy, or delete it to start anew.",
    "checkpoint": "Restore it from a copy, or use another checkpoint of the run.",
}


@dataclass(frozen=True)
class Verified(Table):
    """The state of each file. `remedy` is None unless one is damaged or missing."""

    path: Path
    kind: str
    counts: dict[str, int]
    remedy: str | None
    files: list[Verdict]

    @property
    def failed(self) -> bool:
        return self.remedy is not None

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {state}" for state, count in self.counts.items() if count)
        return f"Files in {self.path}: {counts or 'none'}."

    def records(self) -> list[dict[str, Any]]:
        return [asdict(file) for file in sorted(self.files, key=lambda file: not file.is_bad)]


@command
def verify(path: PathLike | None = None) -> Verified:
    """Finds damaged and missing files in what promptmix wrote. It changes nothing.

    Args:
        path: An export, a cache, a stream file, a run, a checkpoint or saved results.
            [default: PROMPTMIX_HOME]
    """
    root = Path(path or settings.home()).expanduser()
    kind, checks = _checks_of(root.resolve() if root.name in ("", "..") else root)
    verdicts = run_checks(checks)
    states = Counter(verdict.state for verdict in verdicts)
    remedy = _REMEDIES[kind] if any(verdict.is_bad for verdict in verdicts) else None
    return Verified(root, kind, {each: states[each] for each in get_args(State)}, remedy, verdicts)


def _checks_of(path: Path) -> tuple[str, list[Check]]:
    if path.resolve() == settings.home().resolve():
        return "home", list(home_checks())
    if not path.is_dir():
        if checks := stream_file_checks(path):
            return "stream", checks
    elif (run := RunFolder(path)).exists():
        return "run", run.checks()
    elif (path / STATE_FILE).exists() or (path / OPTIMIZER_FILE).exists():
        return "checkpoint", checkpoint_checks(path)
    elif (path / FOLDER_MANIFEST).exists() and (path / "config.json").exists():
        return "checkpoint", model_checks(path)
    elif (path / RESULTS_FILE).is_file():
        return "results", results_checks(path)
    elif (path / RECORD).exists() and not is_task_cache(path):
        return "export", export_checks(path)
    elif checks := cache_checks(path):
        return "cache", checks
    if not path.exists():
        raise StoreError(f"There is no {path} on this machine. Check the path.")
    raise StoreError(
        f"{path} is not an export, a cache, a stream file, a run or a checkpoint. Name what was "
        f"given to {option('out')}. If it was an export, its {RECORD} is gone: delete it, and "
        "export again. For a home folder, run: PROMPTMIX_HOME=FOLDER promptmix verify"
    )
