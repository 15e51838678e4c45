"""Examples made as they are read, in any order of rows, with nothing written down."""

from collections.abc import Iterator

import numpy as np

from ..experiment.specs import TaskSpec
from ..prompts.renderer import Rendered
from .fingerprints import data_fingerprint
from .text import ExampleMaker, Examples, read_batch

_FIRST_BATCH_ROWS = 32
_BATCH_ROWS = 1024


def growing_batches(positions: range, first: int = _FIRST_BATCH_ROWS) -> Iterator[range]:
    """Small batches first, so that the first example comes soon."""
    start, size = 0, first
    while start < len(positions):
        yield positions[start : start + size]
        start, size = start + size, min(2 * size, _BATCH_ROWS)


class OnDemandSplit:
    """One split of one task. Each thread needs its own."""

    def __init__(self, task: TaskSpec, split: str) -> None:
        self.rows = task.dataset.source.open(split)
        self.fingerprint = data_fingerprint(task, split, self.rows)
        self._maker = ExampleMaker(task, split, self.rows)
        self._kept_rows = np.zeros(0, np.int64)
        self._rows_seen = 0

    def examples(self, numbers: range | np.ndarray) -> Examples:
        """The examples of the rows with those numbers."""
        wanted = numbers if isinstance(numbers, range) else numbers.tolist()
        return self._maker.make(read_batch(self.rows, wanted, self._maker.renderer.names))

    def render(self, numbers: np.ndarray) -> Rendered:
        """The text of the rows with those numbers, without demonstrations."""
        maker = self._maker
        return maker.render(read_batch(self.rows, numbers.tolist(), maker.renderer.names))

    def positions(self, row_numbers: np.ndarray) -> np.ndarray:
        """How many examples come before those of these rows in the whole split.

        A template may drop any row, so the rows before are rendered (not tokenised) once.
        """
        needed = int(row_numbers.max(initial=0))
        if needed > self._rows_seen:
            # Doubling keeps the copying linear.
            stop = min(len(self.rows), max(needed, 2 * self._rows_seen))
            kept = [self._kept_rows]
            for numbers in growing_batches(range(self._rows_seen, stop)):
                kept.append(np.array(self.render(np.array(numbers)).rows, np.int64))
            self._kept_rows, self._rows_seen = np.concatenate(kept), stop
        return np.searchsorted(self._kept_rows, row_numbers)

    def warnings(self) -> list[str]:
        return self._maker.renderer.missing_columns(self.rows.columns)
