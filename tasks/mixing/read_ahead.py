"""The examples of a shard's own rows, made for several batches at once."""

import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..sources.arrow.reader import take_rows
from .blocks import Block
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

    def __init__(self, sizes: SizeReader, batch_size: int, pack: bool) -> None:
        self._sizes, self._blocks = sizes, sizes.blocks
        # With packing, it stops at the end of a window.
        self._most_rows = sys.maxsize if pack else sizes.blocks.most_at_once
        self._step_row, self._distance, self._steps = 0, batch_size, 0
        # Ascending positions, and their examples.
        self._positions, self._block = np.zeros(0, np.int64), Block(pa.table({}), np.zeros(0))

    def take(self, piece: Piece) -> pa.Table:
        if (distance := piece.step_row - self._step_row) not in (0, self._distance):
            self._distance, self._steps = distance, 0
        self._step_row, wanted = piece.step_row, piece.positions
        places = self._positions.searchsorted(wanted)
        if places.max() == len(self._positions) or (self._positions[places] != wanted).any():
            self._read(piece)
            places = self._positions.searchsorted(wanted)
        return take_rows(self._block.examples, self._block.places[places])

    def nothing(self) -> pa.Table:
        """No examples, with the columns that they would have."""
        return self._blocks.read(range(1), self._sizes.held).examples.slice(0, 0)

    def _read(self, piece: Piece) -> None:
        most = min(self._most_rows, piece.window.rows) // len(piece.own)
        self._steps = max(1, min(self._steps * _GROWTH, most))
        firsts = piece.step_row - piece.span.first_row + self._distance * np.arange(self._steps)
        rows = (firsts[:, None] + piece.own).ravel()
        rows = rows[(rows >= 0) & (rows < piece.window.rows)]
        order, starts = piece.window
        counts = starts[rows + 1] - starts[rows]
        places = np.arange(counts.sum()) + np.repeat(starts[rows + 1] - counts.cumsum(), counts)
        # The last ones are freed first.
        self._positions, self._block = order[:0], Block(pa.table({}), order[:0])
        positions = np.sort(order[places])
        self._block, self._positions = self._blocks.read(positions, self._sizes.held), positions
