"""A mixture as rows of packed examples, any of which can be read directly.

Examples are packed in windows: runs of a fixed number of examples that fill a fixed number of rows.
Each phase has its own size of window. A window is laid out from lengths, and holds no example.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..system.progress import progress
from .order import MixtureOrder
from .packing import Packing, fit_rows, pack_tightly
from .sizes import SizeReader
from .window_size import WindowSize, window_size

_ENDLESS = 2**63 - 1
# Without packing, a window only bounds how far a stream reads ahead.
_UNPACKED = WindowSize(2**18, 2**18)


class Span(NamedTuple):
    """Where a window is in the stream. Beyond the last one, it has no positions."""

    positions: range
    first_row: int
    # The last window of a phase may need fewer.
    rows: int
    is_last: bool


class Outcome(NamedTuple):
    rows: int
    # The positions that found no room.
    left_over: np.ndarray


class Windows:
    """Each window is a `Packing` of positions."""

    def __init__(
        self,
        order: MixtureOrder,
        lengths: Mapping[str, int],
        row_lengths: Mapping[str, int],
        pack: bool,
    ) -> None:
        """`lengths` limit each side of an example, and `row_lengths` each side of a row."""
        self._order, self._pack, self.sizes = order, pack, SizeReader(order, lengths)
        self._room = np.array(list(row_lengths.values()))
        self._last: tuple[range, Packing] | None = None
        # For a finite stream, those of the windows read so far, by their positions.
        self.outcomes: dict[range, Outcome] = {}

    @cached_property
    def _phases(self) -> dict[range, WindowSize | None]:
        """Each one's size of window, once it is known."""
        # Without packing, the rows are the positions in every phase.
        starts, end = self._order.phase_starts if self._pack else [0], self._order.length
        bounds = pairwise([*starts, _ENDLESS if end is None else end])
        size = None if self._pack else _UNPACKED
        return {range(start, stop): size for start, stop in bounds if start < stop}

    def span_at(self, row: int) -> Span:
        """Reads the first window of each phase up to the row, and the last if the row is near."""
        first_row = 0
        for phase in self._phases:
            size = self._phases[phase] or self._size(phase, first_row)
            last = (phase.stop - phase.start - 1) // size.examples
            span = _span(phase, size, min((row - first_row) // size.rows, last), first_row)
            if span.positions.stop == _ENDLESS:
                raise ValueError(f"row {row} is too far: a stream ends before position 2**63")
            if not span.is_last or row == span.first_row:
                return span
            first_row = span.first_row + self._outcome(span).rows
            if row < first_row:
                return span
        return Span(range(0), first_row, 0, is_last=True)

    @property
    def rows(self) -> int:
        """The number of rows before the tail, in a stream that ends."""
        return self.span_at(_ENDLESS).first_row

    def window(self, span: Span) -> Packing:
        if self._last is None or self._last[0] != span.positions:
            if not self._pack:
                positions = np.arange(span.positions.start, span.positions.stop)
                window = Packing(positions, np.arange(len(positions) + 1))
                self._last = span.positions, window
            else:
                # Every later row waits for the end of a phase, so a new start should find it.
                ends_early = span.is_last and span.positions.stop != self._order.length
                sizes = self.sizes.read(span.positions, save=ends_early)
                return self._arrange(span, sizes, pack_tightly(sizes, self._room))
        return self._last[1]

    def position_at(self, row: int) -> tuple[int, np.ndarray]:
        """Earlier rows hold all positions before the one returned, but for those in the array."""
        nothing = np.zeros(0, np.int64)
        if not row or not self._pack:
            return min(row, self._order.length or row), nothing
        if not (span := self.span_at(row)).positions:
            return self._order.length or 0, nothing
        if row == span.first_row:
            return span.positions.start, nothing
        order, starts = self.window(span)
        given, later = np.split(order, [starts[row - span.first_row]])
        return int(given.max()) + 1, np.sort(later[later < given.max()])

    def unread(self) -> Iterator[Span]:
        """The windows that `tail` has yet to read."""
        first_row = 0
        while self._pack and (span := self.span_at(first_row)).positions:
            if span.positions not in self.outcomes:
                yield span
            first_row += self._outcome(span).rows if span.is_last else span.rows

    @cached_property
    def tail(self) -> Packing:
        """The examples of a finite stream that found no room in their windows.

        It reads every window that this process has not read yet.
        """
        unread = list(self.unread())
        shown = bool(unread) and not self._order.is_quiet
        with progress("Finding examples left over", len(unread), shown=shown) as advance:
            for span in unread:
                self._outcome(span)
                advance(1)
        in_order = sorted(self.outcomes, key=lambda positions: positions.start)
        left_over = np.array(
            [n for key in in_order for n in self.outcomes[key].left_over], np.int64
        )
        if not len(left_over):
            return Packing(left_over, np.zeros(1, np.int64))
        tight = pack_tightly(sizes := self.sizes.read(left_over), self._room)
        order, starts = fit_rows(tight, sizes, self._room, tight.rows)
        return Packing(left_over[order], starts)

    def _size(self, phase: range, first_row: int) -> WindowSize:
        size, sizes, tight = window_size(self.sizes, phase, self._room)
        self._phases[phase] = size
        self._arrange(_span(phase, size, 0, first_row), sizes, tight)
        return size

    def _outcome(self, span: Span) -> Outcome:
        if not self._pack:
            return Outcome(len(span.positions), np.zeros(0, np.int64))
        if span.positions not in self.outcomes:
            self.window(span)
        return self.outcomes[span.positions]

    def _arrange(self, span: Span, sizes: np.ndarray, tight: Packing) -> Packing:
        """Nothing of its phase follows a last window, so it needs no spare rows."""
        rows = min(span.rows, tight.rows) if span.is_last else span.rows
        order, starts = fit_rows(tight, sizes, self._room, rows)
        window = Packing(span.positions.start + order, starts)
        self._last = span.positions, window
        if self._order.length is not None:
            self.outcomes[span.positions] = Outcome(window.rows, window.left_over.copy())
        return window


def _span(phase: range, size: WindowSize, number: int, first_row: int) -> Span:
    positions = phase[number * size.examples : (number + 1) * size.examples]
    return Span(positions, first_row + number * size.rows, size.rows, positions.stop == phase.stop)
