"""Lists the checks of an export or a cache on this machine."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from ..system.files import PARTIAL_FILES
from ..system.manifest import FileEntry, ManifestError
from ..system.verifying import Check, left_overs, manifest_checks
from .card import CARD, verify_card
from .record import CACHE_FILES, COMPLETED, RECORD, TASK_LIST, OutputManifest


def export_checks(out: Path, task: str | None = None) -> list[Check]:
    """The checks for every task, or for `task` alone. There are none without a manifest."""
    # `datasets` would read an unlisted file, if it were given a glob.
    patterns = ("[!.]*/*.parquet", "[!.]*/*.jsonl", f"[!.]*/{PARTIAL_FILES}")
    checks = manifest_checks(None, out / RECORD, patterns, within=task)
    if not task and (out / RECORD).exists():
        checks += left_overs(out.name, out.glob(PARTIAL_FILES), f"not in {RECORD}")
        checks.append(Check(0, partial(verify_card, out / CARD)))
    return checks


def is_task_cache(folder: Path) -> bool:
    with suppress(ManifestError):
        if manifest := OutputManifest.read(folder / RECORD):
            return manifest.kind == "cache"
    return any(any(folder.glob(mark)) for mark in (COMPLETED, *CACHE_FILES))


def cache_checks(out: Path) -> list[Check]:
    """The checks for every task. There are none if `out` is not a cache."""
    listed = {out / entry.name for entry in (out / TASK_LIST).glob("[!.]*")}
    checks = []
    for folder in sorted(listed.union(out.glob("[!.]*/"))):
        if is_task_cache(folder):
            checks += task_cache_checks(folder)
        elif folder in listed:
            fix = f"if you removed it, also delete {out / TASK_LIST / folder.name}"
            checks.append(Check.known(folder.name, folder, "missing", f"the whole task; {fix}"))
    return checks


def task_cache_checks(folder: Path) -> list[Check]:
    name = folder.name
    checks = manifest_checks(name, folder / RECORD, (*CACHE_FILES, PARTIAL_FILES))
    if not (folder / RECORD).exists():
        checks.append(Check.known(name, folder, "unverified", f"there is no {RECORD}"))
        records = sorted(folder.glob(CACHE_FILES[0]))
        checks += [Check.of_file(name, path, FileEntry(None, None)) for path in records]
    if not (folder / COMPLETED).exists():
        checks.append(Check.known(name, folder / COMPLETED, "missing", "the task is not finished"))
    return checks
