"""Some examples beside the rows that they came from. Each family of findings measures these."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.lazy import LazySplit
from ..examples.text import Examples
from ..prompts.prompt import NO_LABEL
from ..prompts.rows import RowBatch
from ..sources import Rows
from .arrays import Mask, holds_text, mask
from .stats import SplitStats, Tally, excerpt
from .template_reads import reads_of

SIDES = ("inputs", "targets")


class SourceRows:
    """A batch of source rows, converted and searched once for all the dataset's templates."""

    def __init__(
        self, rows: Rows, numbers: Sequence[int], table: pa.Table, columns: dict[str, str]
    ) -> None:
        """`table` has the ascending rows `numbers`, and `columns` the column of each variable."""
        self._named = named = table.select(list(columns.values())).rename_columns(list(columns))
        self.numbers = np.array(numbers, np.int64)
        self.batch = RowBatch(named, numbers, rows.columns)
        self.values = {name: named[name].combine_chunks() for name in columns}
        self.classes = {name: rows.class_names.get(column, ()) for name, column in columns.items()}
        self._found: dict[tuple[str, str], Mask] = {}

    def without(self, numbers: list[int]) -> RowBatch:
        kept = np.flatnonzero(~np.isin(self.numbers, numbers))
        return RowBatch(self._named.take(kept), self.numbers[kept].tolist(), self.batch.columns)

    def holds(self, name: str, pattern: str) -> Mask:
        if (name, pattern) not in self._found:
            self._found[name, pattern] = holds_text(self.values[name], pattern)
        return self._found[name, pattern]


class Batch:
    """One task's examples from `source`. What is measured on them goes into `stats`."""

    def __init__(self, split: LazySplit, source: SourceRows, made: Examples) -> None:
        self.split, self.task, self.source = split, split.task, source
        self.table, self.rendered = made.table, made.rendered
        self.columns = {name: self.table[name].combine_chunks() for name in self.table.column_names}
        self.reads = reads_of(self.task.prompt)
        self.names = sorted(self.reads.names & source.values.keys())
        self.rows = np.array(self.rendered.rows, np.int64)
        # The position of each example's row in `source`.
        self.positions = np.searchsorted(source.numbers, self.rows)
        self.stats = SplitStats(examples=len(self.rows))

    def texts(self, side: str) -> pa.Array:
        return self.columns[f"{side}_pretokenized"]

    @cached_property
    def labelled(self) -> Mask:
        return mask(pc.not_equal(self.texts("targets"), NO_LABEL))

    def row(self, number: int) -> dict[str, Any]:
        """The row's values, without the columns that only other templates read."""
        values = self.source.batch.values[int(np.searchsorted(self.source.numbers, number))]
        return {k: v for k, v in values.items() if k in self.split.maker.renderer.names}

    def note(
        self,
        kind: str,
        found: Mask,
        describe: Callable[[int], str] | None = None,
        details: Counter[str] | None = None,
    ) -> None:
        """Tallies the examples in `found`. `describe` shows the one at an index."""
        if found.any():
            first = int(found.argmax())
            shown = (describe or self.excerpt)(first)
            self.stats.tallies[kind] = Tally(
                int(found.sum()), int(self.rows[first]), shown, details or Counter()
            )

    def excerpt(self, index: int) -> str:
        return f"{excerpt(self.rendered.inputs[index])} -> {excerpt(self.rendered.targets[index])}"
