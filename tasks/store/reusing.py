"""Verifies an entry of the store before it is reused."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from ..checked_file import SUMS_SUFFIX, is_damage
from ..progress import progress
from .shards import UnreadableShardError
from .stored_split import MANIFEST, Remake, StoredSplit

_log = logging.getLogger("promptmix")

_SHOW_PROGRESS_BYTES = 2**26


class Found(NamedTuple):
    # None if the entry has shards to be made.
    stored: StoredSplit | None
    reused: bool


def check_entry(folder: Path, remake: Remake) -> Found:
    """Verifies the whole entry. A damaged, read-only one is remade in memory when it is read."""
    if (stored := StoredSplit.described(folder, remake)) is None:
        if (folder / MANIFEST).exists():
            _log.warning("%s is damaged, and is made again.", folder / MANIFEST)
        return Found(None, reused=False)
    stored.mark_used()
    if not (errors := _unreadable_shards(stored)):
        return Found(stored, reused=True)
    if not os.access(folder, os.W_OK):
        for error in errors:
            _log.warning("%s It cannot be replaced here, and is made on demand.", error.problem)
        return Found(stored, reused=False)
    for error in errors:
        _log.warning("%s It is made again.", error.problem)
        # Removing the sums makes every run treat the shard as missing.
        error.path.with_suffix(SUMS_SUFFIX).unlink(missing_ok=True)
    return Found(None, reused=False)


def _unreadable_shards(stored: StoredSplit) -> list[UnreadableShardError]:
    errors, total = [], sum(shard.size for shard in stored.shards)
    shown = progress(f"Checking {stored.task}", total)
    with shown if total > _SHOW_PROGRESS_BYTES else nullcontext(lambda _: None) as advance:
        for number, shard in enumerate(stored.shards):
            try:
                shard.at(path := stored.path(number)).check_afresh()
            except (OSError, ValueError) as error:
                errors.append(UnreadableShardError(path, error))
                if not is_damage(error):
                    raise errors[-1] from None
            advance(shard.size)
    return errors
