"""Lists and prunes what the home keeps to save time: entries, Arrow copies and indexes."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from ..examples.fingerprints import AUDIO_RECIPE, digest, recipe
from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..sources.arrow.checked_file import SUMS_SUFFIX
from ..system import settings
from ..system.errors import PromptmixError
from ..system.files import PARTIAL_SUFFIX
from ..system.locks import locked
from .contents import SHARED_PREFIX, Clips
from .entry import MANIFEST, EntryManifest, Label, store_root

# Whatever else people keep in these folders is neither listed nor removed.
_FINGERPRINT = "[0-9a-f]" * 32
_PATTERNS = [
    ("entries", f"store/v[0-9]*/{_FINGERPRINT}/"),
    ("indexes", f"index/v[0-9]*/{_FINGERPRINT}.index"),
    ("indexes", f"index/v[0-9]*/.{_FINGERPRINT}{PARTIAL_SUFFIX}"),
    ("row_copies", f"rows/v[0-9]*/copies/{_FINGERPRINT}.arrow"),
    ("row_copies", f"rows/v[0-9]*/copies/.{_FINGERPRINT}{PARTIAL_SUFFIX}"),
]


@dataclass
class Item:
    kind: str
    path: Path
    size: int
    last_used: datetime
    state: Literal["whole", "unfinished", "other version"] = "whole"
    # Only an entry has these, and its examples are known once it is whole.
    label: Label | None = None
    examples: int | None = None
    # None until `mark_stale` has judged it.
    stale: bool | None = None

    def remove(self) -> None:
        if self.kind == "entries":
            shutil.rmtree(self.path)
        else:
            for suffix in (".json", SUMS_SUFFIX, self.path.suffix):
                self.path.with_suffix(suffix).unlink(missing_ok=True)


def list_items() -> list[Item]:
    home = settings.home()
    items = [_item(kind, path) for kind, names in _PATTERNS for path in sorted(home.glob(names))]
    return sorted(items, key=lambda x: (x.label.task, x.label.split) if x.label else ("", ""))


def _item(kind: str, path: Path) -> Item:
    stats: list[os.stat_result] = []
    for file in path.glob("*") if kind == "entries" else [path]:
        with suppress(FileNotFoundError):  # A running job may rename its temporary files.
            stats.append(file.stat())
    # Reading an entry touches its manifest. For the rest there is only the access time.
    times = (x.st_mtime if kind == "entries" else max(x.st_atime, x.st_mtime) for x in stats)
    used = datetime.fromtimestamp(int(max(times, default=time.time())), UTC)
    item = Item(kind, path, sum(stat.st_size for stat in stats), used)
    if kind != "entries":
        return replace(item, state="unfinished") if path.suffix == PARTIAL_SUFFIX else item
    if path.parent != store_root():
        return replace(item, state="other version")
    manifest = EntryManifest.find(path / MANIFEST)
    if manifest and manifest.is_present(path):
        return replace(item, label=manifest.label, examples=manifest.counts().examples)
    return replace(item, label=manifest.label if manifest else None, state="unfinished")


def mark_stale(items: Iterable[Item], tasks: Sequence[TaskSpec]) -> list[str]:
    """Marks the entries that no task produces. Warns of each source or model it cannot read."""
    warnings = []
    for entry in (item for item in items if item.kind == "entries"):
        try:
            current = _fingerprints(entry.label, tasks) if entry.label else ()
            entry.stale = not any(x.startswith(entry.path.name[:SHARED_PREFIX]) for x in current)
        except PromptmixError as error:
            entry.stale = False
            warnings.append(f"{error} Until it can be read, its entries count as current.")
    return list(dict.fromkeys(warnings))


def _fingerprints(label: Label, tasks: Sequence[TaskSpec]) -> Iterator[str]:
    """What `tasks` now make of an entry with this label. No dataset is opened without need."""
    if label.recipe == AUDIO_RECIPE:
        for source, task in {task.dataset.source: task for task in tasks if task.is_speech}.items():
            yield from (Clips(LazySplit(task, split)).fingerprint() for split in source.splits())
    for task in (task for task in tasks if task.name == label.task):
        if label.model:
            model = replace(task.model, name=label.model, prompt_format=label.prompt_format)
            task = replace(task, model=model)
        if label.recipe == digest(recipe(task)):
            splits = task.dataset.source.splits()
            # A renamed split keeps its entry.
            for split in [label.split] if label.split in splits else splits:
                yield LazySplit(task, split).fingerprint


def store_lock(*, shared: bool) -> AbstractContextManager[object]:
    """Many runs may prepare at once, and wait for pruning. Pruning refuses to wait for them."""
    with suppress(OSError):  # A read-only store is still usable, and a full one can be pruned.
        store_root().parent.mkdir(parents=True, exist_ok=True)
    return locked(store_root().parent / "lock", shared=shared, wait=shared)
