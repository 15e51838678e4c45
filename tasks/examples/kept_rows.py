"""Which rows of a split give an example. The stream's order depends on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from ..experiment.specs import TaskSpec
from ..prompts.messages import IGNORED
from ..prompts.renderer import DROPPED, FAILED
from .index_files import index_path, read_index, write_index
from .row_scan import scan_rows
from .text import read_batch

if TYPE_CHECKING:
    from .lazy import LazySplit

# How many dropped rows to read again, to name the reasons in a warning.
_EXPLAINED_ROWS = 64
_BATCH_ROWS = 1024


@dataclass(frozen=True)
class KeptRows:
    """A row on which the template fails counts as kept: it fails when its example is read."""

    row_count: int
    # The dropped rows, in ascending order.
    dropped: np.ndarray
    # The first row that is known to fail.
    failing: int | None = None

    def __len__(self) -> int:
        return self.row_count - len(self.dropped)

    def rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows of the examples at `indices`."""
        return np.asarray(indices + np.searchsorted(self._kept_before, indices, side="right"))

    def before(self, rows: np.ndarray) -> np.ndarray:
        """How many examples come before each of `rows`."""
        return np.asarray(rows - np.searchsorted(self.dropped, rows))

    @cached_property
    def _kept_before(self) -> np.ndarray:
        return np.asarray(self.dropped - np.arange(len(self.dropped)))


def find_kept_rows(splits: Sequence[LazySplit]) -> list[KeptRows]:
    """The kept rows of splits that share a source. Those without an index share one scan."""
    paths = [index_path("kept rows", split) for split in splits]
    # An index holds the first failing row (or -1), then the gaps between the dropped rows.
    known = {path: index for path in paths if (index := read_index(path)) is not None}
    missing = {path: split for path, split in zip(paths, splits, strict=True) if path not in known}
    scans = scan_rows(list(missing.values()), every_row=False)
    for path, (rows, outcomes) in zip(missing, scans, strict=True):
        failing = [*rows[outcomes == FAILED][:1], -1][0]
        known[path] = np.append(failing, np.diff(rows[outcomes == DROPPED], prepend=0))
        if missing[path].task.prompt.shape:
            _write_ignored(missing[path], outcomes)
        write_index(path, known[path])
    return [
        KeptRows(len(split.rows), np.cumsum(index[1:]), None if index[0] < 0 else int(index[0]))
        for split, index in zip(splits, map(known.__getitem__, paths), strict=True)
    ]


def count_kept_rows(tasks: Sequence[TaskSpec], split: str) -> int:
    """How many rows of a dataset's split give an example in at least one of its `tasks`."""
    from .lazy import LazySplit

    rows = tasks[0].dataset.source.open(split)
    # Neither fitting nor demonstrations drop a row, and fitting would need the tokenizer.
    plain = (
        replace(task.base, prompt=replace(task.prompt, fit_length=0, shots=0)) for task in tasks
    )
    indexes = find_kept_rows([LazySplit(task, split, rows) for task in dict.fromkeys(plain)])
    return len(rows) - len(reduce(np.intersect1d, (kept.dropped for kept in indexes)))


def count_ignored(split: LazySplit) -> dict[str, int]:
    """For a shape's task, how many examples each key of `IGNORED` applies to."""
    if (counts := read_index(index_path("ignored", split))) is None:
        counts = _write_ignored(split, scan_rows([split], every_row=False)[0].outcomes)
    return {reason: int(count) for reason, count in zip(IGNORED, counts, strict=True) if count}


def _write_ignored(split: LazySplit, outcomes: np.ndarray) -> np.ndarray:
    bits = outcomes[outcomes > 0]
    counts = np.array([np.count_nonzero(bits & (1 << bit)) for bit in range(len(IGNORED))])
    write_index(index_path("ignored", split), counts)
    return counts


def conversation_warnings(split: LazySplit) -> list[str]:
    """Warnings about the rows that a shape's task drops, or uses only in part."""
    if not split.task.prompt.shape:
        return []
    task, renderer, warnings = split.task.name, split.maker.renderer, []
    unit = "conversations" if split.task.prompt.shape == "messages" else "rows"
    if len(malformed := _malformed_rows(split)):
        first = read_batch(split.rows, malformed[:_EXPLAINED_ROWS].tolist(), renderer.names)
        warnings.append(
            f"{task} drops {len(malformed):,} of its {len(split.rows):,} {unit} as "
            f"malformed ({', '.join(renderer.render(first).dropped)}), first row {malformed[0]}. "
            "`promptmix check` gives details."
        )
    return warnings + [
        f"{task}, {count:,} of {len(split):,} conversations: {IGNORED[reason]}"
        for reason, count in count_ignored(split).items()
    ]


def _malformed_rows(split: LazySplit) -> np.ndarray:
    """The rows that a shape drops, apart from those that are left out or filtered anyway."""
    dropped = np.setdiff1d(split.kept.dropped, list(split.maker.left_out)).astype(np.int64)
    if not (row_filter := split.maker.renderer.row_filter):
        return dropped
    if (rows := read_index(path := index_path("malformed rows", split))) is None:
        passes: list[bool] = []
        for start in range(0, len(dropped), _BATCH_ROWS):
            numbers = dropped[start : start + _BATCH_ROWS].tolist()
            batch = read_batch(split.rows, numbers, row_filter.names)
            passes += map(row_filter.keeps, numbers, batch.written)
        write_index(path, rows := dropped[np.array(passes, bool)])
    return rows


def count_choices(split: LazySplit) -> np.ndarray:
    """The number of choices of each kept row. A row on which the template fails counts as 1."""
    prompt = split.task.prompt
    if prompt.fixed_choices or not prompt.has_choices:
        return np.full(len(split), len(prompt.fixed_choices or ()))
    if (counts := read_index(path := index_path("choice counts", split))) is None:
        [(_, outcomes)] = scan_rows([split], every_row=True)
        counts = np.where(outcomes == FAILED, 1, outcomes)[outcomes != DROPPED]
        write_index(path, counts)
    return counts
