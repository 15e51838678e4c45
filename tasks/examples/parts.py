"""Rows that give several examples, as a conversation does if its template rewrites history.

A split's table has each row's last part. The earlier parts are made when they are read.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..prompts.rows import RowBatch, read_batch
from ..system.home_cache import read_cached, try_write_cached
from .arrays import with_column
from .chat.columns import PART
from .fingerprints import digest
from .index.scan import Visitor, scan_in_order
from .index.split_index import pack_index, saved_index_path, unpack_index
from .lazy import LazySplit
from .split import Split

_COUNTED_ROWS = 2**14


class PartsSplit:
    """A split with an example for each part of a row."""

    def __init__(self, base: Split, lazy: LazySplit, counts: np.ndarray) -> None:
        self._base, self._lazy, self.example_bytes = base, lazy, base.example_bytes
        # Where the examples of each of the base's start, and then their number.
        self.starts = np.concatenate([[0], np.cumsum(counts)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        is_last = indices + 1 == self.starts[owners + 1]
        rows, parts = self._lazy.kept.rows(owners), indices - self.starts[owners]
        last = self._base.take(owners[is_last], columns).select(columns)
        return _merged(self._lazy, last, is_last, rows, parts)

    def choice_counts(self) -> np.ndarray:
        return np.zeros(len(self), np.int64)


def with_parts(base: Split, lazy: LazySplit) -> Split:
    """`base` is `lazy`, or its stored copy. It is returned if each row gives one example."""
    prompt = lazy.task.prompt
    if not (prompt.shape and lazy.format.is_decoder_only) or prompt.is_of_old_run:
        return base
    if (
        found := read_cached(
            path := saved_index_path(digest("parts", lazy.fingerprint)), unpack_index
        )
    ) is None:
        label = f"Counting the examples of {lazy.task.name}"
        visits = scan_in_order(label, [lazy], _Counter(), _COUNTED_ROWS)
        rows = [row for *_, own in visits if isinstance(own, list) for row in own]
        try_write_cached(path, found := {"rows": np.array(rows, np.int64)}, pack_index)
    if not len(rows := found["rows"]):
        return base
    indices = rows - lazy.kept.dropped.searchsorted(rows)
    return PartsSplit(base, lazy, 1 + np.bincount(indices, minlength=len(lazy)))


def all_parts(lazy: LazySplit, examples: pa.Table) -> pa.Table:
    """A table of `lazy`'s uncut examples, with the earlier parts of each row before its last."""
    if not len(split := np.flatnonzero(lazy.format.are_split(examples))):
        return examples
    rows, counts = examples["row"].to_numpy(), np.ones(len(examples), int)
    counts[split] = lazy.format.count_parts(lazy.conversations(rows[split].tolist()))
    parts = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return _merged(
        lazy, examples, parts + 1 == np.repeat(counts, counts), rows.repeat(counts), parts
    )


def _merged(
    lazy: LazySplit, last: pa.Table, is_last: np.ndarray, rows: np.ndarray, parts: np.ndarray
) -> pa.Table:
    """These parts of these rows. `last` has those that are their row's last."""
    if is_last.all():
        return last
    batch = read_batch(lazy.rows, rows[~is_last].tolist(), lazy.maker.renderer.names)
    text = lazy.maker.make(batch, lazy.format.text_columns(last.column_names)).table
    earlier = lazy.encode(text.append_column(PART, pa.array(parts[~is_last])), last.column_names)
    # The row's text ends with its last answer, so these get that of their own ids.
    for side in ("inputs", "targets") if "inputs_pretokenized" in earlier.column_names else ():
        if {side, name := f"{side}_pretokenized"} <= {*earlier.column_names}:
            texts = map(lazy.format.tokenizer.decode, earlier[side].to_pylist())
            earlier = with_column(earlier, name, pa.array(texts, pa.string()))
    order = np.argsort(np.argsort(is_last, kind="stable"))
    return pa.concat_tables([earlier.cast(last.schema), last]).take(order)


class _Counter(Visitor[LazySplit, list[int]]):
    """Lists a row once for each part but its last. One that fails does so when it is read."""

    most_bytes, isolates_failures = 2**22, True

    def wanted(self, splits: Sequence[LazySplit], rows: range) -> np.ndarray:
        return np.stack([x.format.may_split(x.task.prompt, x.rows, rows) for x in splits])

    def visit(self, split: LazySplit, batch: RowBatch) -> list[int]:
        bare = split.maker.bare_conversations(batch)
        rendered = bare or split.maker.renderer.render(batch)
        turns = bare.conversations if bare else split.maker.conversations(batch, rendered)
        counts = split.format.count_parts(turns)
        return list(np.repeat(rendered.rows, np.array(counts, int) - 1))
