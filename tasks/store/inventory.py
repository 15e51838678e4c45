"""Lists the disk space used by the store, the Arrow copies and the indexes of kept rows."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from .. import settings
from ..files import PARTIAL_SUFFIX
from .entry import MANIFEST, EntryManifest, Label, store_root
from .stored_split import StoredSplit

# Whatever else people keep in these folders is neither listed nor removed.
_FINGERPRINT = "[0-9a-f]" * 32

State = Literal["whole", "unfinished", "other version"]


@dataclass(frozen=True)
class Entry:
    """One split of one task."""

    path: Path
    label: Label | None
    # Known only for a whole split.
    examples: int | None
    size: int
    last_used: datetime
    state: State


@dataclass(frozen=True)
class CachedFile:
    path: Path
    size: int
    last_used: datetime
    state: State


def list_entries() -> list[Entry]:
    folders = store_root().parent.glob(f"v[0-9]*/{_FINGERPRINT}/")
    entries = [_entry(folder) for folder in sorted(folders)]
    return sorted(entries, key=lambda e: (e.label.task, e.label.split) if e.label else ("", ""))


def list_row_copies() -> list[CachedFile]:
    return _list_files("rows/v[0-9]*/copies", ".arrow")


def list_indexes() -> list[CachedFile]:
    return _list_files("index/v[0-9]*", ".index")


def _list_files(folders: str, suffix: str) -> list[CachedFile]:
    files = []
    patterns: dict[str, State] = {
        f"{_FINGERPRINT}{suffix}": "whole",
        f".{_FINGERPRINT}{PARTIAL_SUFFIX}": "unfinished",
    }
    for pattern, state in patterns.items():
        for path in sorted(settings.home().glob(f"{folders}/{pattern}")):
            for stat in _stats([path]):
                # We do not record when these files are used, so take the access time.
                used = _time(max(stat.st_atime, stat.st_mtime))
                files.append(CachedFile(path, stat.st_size, used, state))
    return files


def _entry(folder: Path) -> Entry:
    files = _stats(folder.glob("*"))
    size = sum(stat.st_size for stat in files)
    used = _time(max((stat.st_mtime for stat in files or _stats([folder])), default=0))
    if folder.parent != store_root():
        return Entry(folder, None, None, size, used, "other version")
    if (stored := StoredSplit.open(folder)) is None:
        manifest = EntryManifest.find(folder / MANIFEST)
        return Entry(folder, manifest.label if manifest else None, None, size, used, "unfinished")
    return Entry(folder, stored.manifest.label, len(stored), size, used, "whole")


def _stats(paths: Iterable[Path]) -> list[os.stat_result]:
    stats = []
    for path in paths:
        with suppress(FileNotFoundError):  # A running job may rename its temporary files.
            stats.append(path.stat())
    return stats


def _time(timestamp: float) -> datetime:
    return datetime.fromtimestamp(int(timestamp), UTC)
