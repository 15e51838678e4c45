from __future__ import annotations

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .. import settings
from ..errors import StoreError
from .options import JsonOption
from .output import print_json, say, say_verbatim

if TYPE_CHECKING:
    from ..checksums import Verdict
    from ..outputs.checking import Check

_STATES = ("ok", "unverified", "left-over", "missing", "damaged")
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


def verify(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="PATH",
            help="An export, a cache, a stream file, a run, a checkpoint or saved results. "
            "[default: PROMPTMIX_HOME]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find damaged and missing files in what promptmix wrote. It changes nothing."""
    from ..outputs.checking import is_bad, run_checks

    home = settings.home()
    if (path := (path or home).expanduser()).resolve() == home.resolve():
        kind, verdicts = "home", _verify_home(home)
    else:
        kind, checks = _checks_of(path.resolve() if path.name in ("", "..") else path)
        verdicts = run_checks(checks)
    states = Counter[str](verdict.state for verdict in verdicts)
    counts = {state: states[state] for state in _STATES}
    remedy = _REMEDIES[kind] if any(map(is_bad, verdicts)) else None
    if as_json:
        found = {"path": str(path), "kind": kind, "counts": counts, "remedy": remedy}
        print_json(found | {"files": verdicts})
    else:
        _print(verdicts, path, counts, remedy)
    if remedy:
        raise typer.Exit(1)


def _verify_home(home: Path) -> list[Verdict]:
    from ..outputs.checking import size_of
    from ..progress import progress
    from ..store.verifying import verify_home

    # Nearly all of its bytes are in these files.
    sizes = {str(path): size_of(path) for path in home.rglob("*.arrow")}
    verdicts = []
    with progress("Verifying", sum(sizes.values())) as advance:
        for verdict in verify_home():
            verdicts.append(verdict)
            advance(sizes.get(verdict.path, 0))
    return verdicts


def _checks_of(path: Path) -> tuple[str, list[Check]]:
    from ..checksums import FOLDER_CHECKSUMS
    from ..evaluation.results_file import RESULTS_FILE
    from ..evaluation.verifying import results_checks
    from ..outputs.cache.verifying import cache_checks, is_task_cache, task_checks
    from ..outputs.export.verifying import export_checks
    from ..outputs.stream_file import stream_file_checks
    from ..training.folder import RunFolder
    from ..training.state import OPTIMIZER_FILE, STATE_FILE
    from ..training.verifying import checkpoint_checks, model_checks

    if not path.is_dir():
        if checks := stream_file_checks(path):
            return "stream", checks
    elif (run := RunFolder(path)).exists():
        return "run", run.checks()
    elif (path / STATE_FILE).exists() or (path / OPTIMIZER_FILE).exists():
        return "checkpoint", checkpoint_checks(path)
    elif (path / FOLDER_CHECKSUMS).exists() and (path / "config.json").exists():
        return "checkpoint", model_checks(path)
    elif (path / RESULTS_FILE).is_file():
        return "results", results_checks(path)
    elif is_task_cache(path):
        return "cache", task_checks(path)
    elif checks := export_checks(path) or export_checks(path.parent, path.name):
        return "export", checks
    elif checks := cache_checks(path):
        return "cache", checks
    if not path.exists():
        raise StoreError(f"There is no {path} on this machine. Check the path.")
    if any(path.glob("store/v[0-9]*/")) or any(path.glob("rows/v[0-9]*/")):
        command = f"PROMPTMIX_HOME={shlex.quote(str(path))} promptmix verify"
        raise StoreError(f"{path} is another home folder. To verify it, run: {command}")
    raise StoreError(
        f"{path} is not an export, a cache, a stream file, a run or a checkpoint. Name what was "
        "given to --out, or leave the path out to verify the home folder. If it was an export, "
        "its promptmix.json is gone: run `promptmix export` again."
    )


def _print(verdicts: list[Verdict], root: Path, counts: dict[str, int], remedy: str | None) -> None:
    named = [verdict for verdict in verdicts if verdict.state not in ("ok", "unverified")]
    for verdict in sorted(named, key=lambda v: (-_STATES.index(v.state), v.name)):
        path = Path(verdict.path)
        file = path.relative_to(root) if root in path.parents else path
        detail = f" ({verdict.detail})" if verdict.detail else ""
        say(f"{verdict.name}: {verdict.state}", "yellow" if verdict.state == "left-over" else "red")
        say_verbatim(f"  {file}{detail}")
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    say_verbatim(f"Files in {root}: {summary or 'none'}.", "bold")
    if counts["unverified"]:
        say("Unverified files have no checksum, so damage in them may go unseen.")
    if counts["left-over"]:
        say("Left-over files are not used. Delete them when nothing is writing there.")
    if remedy:
        say(remedy)
