"""Lists the checks of an export or a cache on this machine."""

from functools import partial
from pathlib import Path

from ..system.files import PARTIAL_FILES
from ..system.verifying import Check, manifest_checks
from .card import CARD, verify_card
from .record import CACHE_FILES, COMPLETED, RECORD, TASK_LIST


def export_checks(out: Path) -> list[Check]:
    # `datasets` would read an unlisted file, if it were given a glob.
    patterns = ("[!.]*/*.parquet", "[!.]*/*.jsonl", f"[!.]*/{PARTIAL_FILES}", PARTIAL_FILES)
    card = Check(0, partial(verify_card, out / CARD))
    return [*manifest_checks(None, out / RECORD, patterns), card]


def is_task_cache(folder: Path) -> bool:
    return any(any(folder.glob(mark)) for mark in (COMPLETED, *CACHE_FILES))


def cache_checks(out: Path) -> list[Check]:
    """The checks for every task, or for the one whose folder `out` is. Empty if it is no cache."""
    listed = {out / entry.name for entry in (out / TASK_LIST).glob("[!.]*")}
    checks = []
    for folder in sorted(listed.union(filter(is_task_cache, [out, *out.glob("[!.]*/")]))):
        checks += manifest_checks(folder.name, folder / RECORD, (*CACHE_FILES, PARTIAL_FILES))
        if not (folder / COMPLETED).exists():
            entry = folder.parent / TASK_LIST / folder.name
            detail = f"the task is not finished; if you removed it, also delete {entry}"
            checks.append(Check.known(folder.name, folder / COMPLETED, "missing", detail))
    return checks
