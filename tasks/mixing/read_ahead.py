"""The examples of a shard's own rows, made for several batches at once."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .packing import Packing
from .sizes import SizeReader
from .windows import Span

_GROWTH = 4


class Piece(NamedTuple):
    """The rows that one window gives to a batch."""

    span: Span
    window: Packing
    # Counted from the window's first row.
    rows: range
    # The step's first row in the stream, and which of the step's rows are asked for.
    step_row: int
    own: range

    @property
    def starts(self) -> np.ndarray:
        return self.window.row_starts[self.rows.start : self.rows.stop + 1]

    @property
    def positions(self) -> np.ndarray:
        return self.window.order[self.starts[0] : self.starts[-1]]


class ReadAhead:
    """A worker of a loader gets every n-th step, so this goes by the distance between steps.

    It reads one batch at first, and further ahead for as long as that distance stays the same.
    """

    def __init__(self, sizes: SizeReader, batch_size: int, most_rows: int) -> None:
        self._sizes, self._most_rows = sizes, most_rows
        self._step_row, self._distance, self._steps = 0, batch_size, 0
        # The examples of some rows, in order, and by row of the stream where they start.
        self._examples, self._starts = pa.table({}), dict[int, int]()

    def take(self, piece: Piece) -> pa.Table:
        if (distance := piece.step_row - self._step_row) not in (0, self._distance):
            self._distance, self._steps = distance, 0
        self._step_row = piece.step_row
        if (row := piece.span.first_row + piece.rows.start) not in self._starts:
            self._read(piece)
        return self._examples.slice(self._starts[row], piece.starts[-1] - piece.starts[0])

    def nothing(self) -> pa.Table:
        """No examples, with the columns that they would have."""
        return self._sizes.blocks.read(range(1), self._sizes.held).examples.slice(0, 0)

    def _read(self, piece: Piece) -> None:
        self._examples, self._starts = pa.table({}), {}  # The last ones are freed first.
        self._steps = max(1, min(self._steps * _GROWTH, self._most_rows // len(piece.own)))
        firsts = piece.step_row - piece.span.first_row + self._distance * np.arange(self._steps)
        rows = (firsts[:, None] + piece.own).ravel()
        rows = rows[(rows >= 0) & (rows < piece.window.rows)]
        order, starts = piece.window
        counts = starts[rows + 1] - starts[rows]
        before = counts.cumsum() - counts
        positions = order[np.arange(counts.sum()) + np.repeat(starts[rows] - before, counts)]
        self._examples = self._sizes.blocks.read(positions, self._sizes.held).table()
        in_stream = (piece.span.first_row + rows).tolist()
        self._starts = dict(zip(in_stream, before.tolist(), strict=True))
