"""Removes from the store what is no longer wanted. All of it can be made again."""

import functools
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..errors import PromptmixError
from ..examples.fingerprints import (
    AUDIO_RECIPE,
    audio_fingerprint,
    data_fingerprint,
    recipe_fingerprint,
    split_fingerprint,
)
from ..experiment.specs import Experiment, TaskSpec
from ..sources.arrow.checked_file import SUMS_SUFFIX
from .inventory import CachedFile, Entry, list_entries, list_indexes, list_row_copies
from .prepare import store_lock

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows


@dataclass(frozen=True)
class Selection:
    """What to prune. Anything that meets one of these conditions is removed."""

    unfinished: bool = False
    unused_days: int | None = None
    # Entries that none of `experiments` would use.
    stale: bool = False
    experiments: Sequence[Experiment] = ()
    row_copies: bool = False
    everything: bool = False

    def selects(self, item: Entry | CachedFile) -> bool:
        idle_days = (datetime.now(UTC) - item.last_used) / timedelta(days=1)
        return (
            self.everything
            or (self.unfinished and item.state == "unfinished")
            or (self.unused_days is not None and idle_days >= self.unused_days)
        )


@dataclass(frozen=True)
class Pruned:
    entries: list[Entry]
    row_copies: list[CachedFile]
    indexes: list[CachedFile]
    warnings: list[str]


def prune(selection: Selection, *, dry_run: bool) -> Pruned:
    with nullcontext() if dry_run else store_lock(shared=False):
        entries = list_entries()
        stale, warnings = find_stale(entries if selection.stale else [], selection.experiments)
        entries = [entry for entry in entries if selection.selects(entry) or entry.path in stale]
        copies = [
            copy for copy in list_row_copies() if selection.row_copies or selection.selects(copy)
        ]
        indexes = list(filter(selection.selects, list_indexes()))
        if not dry_run:
            for entry in entries:
                shutil.rmtree(entry.path)
            for copy in copies:
                for suffix in (".json", SUMS_SUFFIX, copy.path.suffix):
                    copy.path.with_suffix(suffix).unlink(missing_ok=True)
            for index in indexes:
                index.path.unlink(missing_ok=True)
    return Pruned(entries, copies, indexes, warnings)


def find_stale(
    entries: Sequence[Entry], experiments: Sequence[Experiment]
) -> tuple[set[Path], list[str]]:
    """The entries that no task produces, and a warning for each unreadable source or model."""
    by_name = defaultdict[str, list[TaskSpec]](list)
    for experiment in experiments:
        for task in experiment.tasks.values():
            by_name[task.name].append(task)
    audio_in_use = functools.cache(lambda: _audio_fingerprints(experiments))
    stale, warnings = set(), []
    for entry in entries:
        try:
            if entry.label and entry.label.recipe == AUDIO_RECIPE:
                wanted = entry.path.name in audio_in_use()
            else:
                tasks = by_name[entry.label.task] if entry.label else []
                wanted = any(_produces(_with_model_of(entry, task), entry) for task in tasks)
            if not wanted:
                stale.add(entry.path)
        except PromptmixError as error:
            warnings.append(f"{error} Until it can be read, its entries count as current.")
    return stale, list(dict.fromkeys(warnings))


def _audio_fingerprints(experiments: Sequence[Experiment]) -> set[str]:
    sources = {d.source for item in experiments for d in item.datasets if d.source.is_speech}
    opened = (source.open(split) for source in sources for split in source.splits())
    return {audio_fingerprint(cast("SpeechRows", rows)) for rows in opened}


def _with_model_of(entry: Entry, task: TaskSpec) -> TaskSpec:
    """The task as `--model` and `--prompt-format` made it for that entry."""
    if not (label := entry.label) or not label.model:
        return task
    model = replace(task.model, name=label.model, prompt_format=label.prompt_format)
    return replace(task, model=model)


def _produces(task: TaskSpec, entry: Entry) -> bool:
    # The recipe comes first, so that no dataset is opened or downloaded without need.
    if entry.label is None or entry.label.recipe != recipe_fingerprint(task):
        return False
    source = task.dataset.source
    splits = source.splits()
    return any(
        split_fingerprint(task, data_fingerprint(task, split, source.open(split)))
        == entry.path.name
        # A renamed split keeps its entry.
        for split in ([entry.label.split] if entry.label.split in splits else splits)
    )
