"""Some examples beside the rows that they came from. Each family of findings measures these."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..examples.lazy import LazySplit
from ..examples.text import Examples
from ..prompts.prompt import NO_LABEL
from ..prompts.rows import RowBatch
from .checked_split import Fault, SplitStats, Tally, excerpt
from .columns import Mask, first_matches, mask
from .template_reads import reads_of

SIDES = ("inputs", "targets")


@functools.lru_cache(maxsize=1)
def _shared(source: RowBatch) -> tuple[dict[str, pa.Array], Callable[..., dict[int, str]]]:
    """The rows' columns, and a search in them. Each is done once for all a dataset's templates."""
    table = source.table
    values = {name: table[name].combine_chunks() for name in table.column_names}
    return values, functools.cache(lambda name, pattern: first_matches(values[name], pattern))


class Batch:
    """One task's examples from `source`, whose rows ascend. What is measured goes into `stats`."""

    def __init__(
        self, split: LazySplit, source: RowBatch, made: Examples, limits: Mapping[str, int]
    ) -> None:
        self.split, self.task, self.limits, self.source = split, split.task, limits, source
        self.table, self.rendered = made.table, made.rendered
        self.columns = {name: self.table[name].combine_chunks() for name in self.table.column_names}
        self.renderer, self.reads = split.maker.renderer, reads_of(self.task.prompt)
        # By variable, the source's column. `matches(name, pattern)` is `first_matches` in it.
        self.values, self.matches = _shared(source)
        self.names = sorted(self.reads.names & self.values.keys())
        self.rows = np.array(self.rendered.rows, np.int64)
        # The position of each example's row in `source`.
        self.positions = np.searchsorted(source.numbers, self.rows)
        self.stats = SplitStats(examples=len(self.rows))

    def texts(self, side: str) -> pa.Array:
        return self.columns[f"{side}_pretokenized"]

    @functools.cached_property
    def labelled(self) -> Mask:
        return mask(pc.not_equal(self.texts("targets"), NO_LABEL))

    def row(self, number: int) -> dict[str, Any]:
        """The row's values, without the columns that only other templates read."""
        values = self.source.values[bisect_left(self.source.numbers, number)]
        return {name: value for name, value in values.items() if name in self.renderer.names}

    def tally(self, found: Mask, describe: Callable[[int], str] | None = None) -> Tally:
        """Counts the examples in `found`. `describe` shows the one at an index."""
        if not found.any():
            return Tally()
        first = int(found.argmax())
        return Tally(int(found.sum()), int(self.rows[first]), (describe or self.excerpt)(first))

    def note(self, fault: Fault, found: Mask, describe: Callable[[int], str] | None = None) -> None:
        self.stats.faults[fault].add(self.tally(found, describe))

    def excerpt(self, index: int) -> str:
        return f"{excerpt(self.rendered.inputs[index])} -> {excerpt(self.rendered.targets[index])}"
