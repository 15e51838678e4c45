"""Checks that an export's files are intact. It needs no datasets."""

import functools
from pathlib import Path

from ...checksums import Verdict, verify_file
from ...errors import StoreError
from ...files import PARTIAL_SUFFIX
from ..checking import Check, left_overs
from .card import verify_card
from .manifest import MANIFEST, Manifest

_SCRATCH = f".*{PARTIAL_SUFFIX}"


def export_checks(out: Path, task: str | None = None) -> list[Check]:
    """The checks for every task, or for `task` alone. There are none without a manifest."""
    try:
        if not (manifest := Manifest.read(out)):
            return []
    except StoreError:
        detail = "or it is from another version; delete it first"
        return [Check.known(Verdict(MANIFEST, str(out / MANIFEST), "damaged", detail))]
    checks = []
    if not task:
        checks += left_overs(out.name, out.glob(_SCRATCH), f"not in {MANIFEST}")
        checks.append(Check.known(verify_card(out)))
    folders = {path.name for path in out.glob("[!.]*/")}
    for name in [task] if task else sorted(folders | manifest.tasks.keys()):
        splits = manifest.tasks[name].splits if name in manifest.tasks else {}
        if name in manifest.tasks and not splits:
            checks.append(Check.known(Verdict(name, str(out / name), "missing", "never finished")))
        checks += [split_check(manifest, out, name, split) for split in splits]
        # `datasets` would read such a file, if it were given a glob.
        found = {*(out / name).glob(f"*.{manifest.file_format}"), *(out / name).glob(_SCRATCH)}
        found -= {out / manifest.file(name, split) for split in splits}
        checks += left_overs(name, found, f"not in {MANIFEST}")
    return checks


def split_check(manifest: Manifest, out: Path, task: str, split: str) -> Check:
    file, size = manifest.file(task, split), manifest.tasks[task].splits[split].size
    expected = manifest.checksums.get(file)
    return Check(size, functools.partial(verify_file, task, out / file, expected, size))
