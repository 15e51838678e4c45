"""A mixture as rows of packed examples, any of which can be read directly.

Examples are packed in windows: runs of a fixed number of examples that fill a fixed number of rows.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ..progress import progress
from ..randomness import derive_key, permute
from .blocks import Block, BlockReader
from .faults import Report
from .interleaving import BLOCK
from .order import MixtureOrder
from .packing import NO_ROW, fill_empty_rows, first_fit, rows_per_window
from .sharing import SharedWork

# Rows per window, by the number of sides. A larger window needs a smaller share of spare rows (by
# the square root), but takes longer to start. With one side, packing is so tight that the spare
# rows are most of the padding, so windows are larger.
_TARGET_ROWS = {1: 4096, 2: 1024}
_MOST_BLOCKS = 8


@dataclass(frozen=True)
class LeftOver:
    """Examples for which their window had no room."""

    examples: pa.Table
    sizes: np.ndarray
    replaced: np.ndarray


@dataclass(frozen=True)
class Window:
    # Cut to length, and in the order of the rows.
    examples: pa.Table
    # Where each row starts among them.
    row_starts: np.ndarray
    # Which of them stand in for a failing row.
    replaced: np.ndarray
    left_over: LeftOver | None
    report: Report

    @property
    def rows(self) -> int:
        return len(self.row_starts) - 1


@dataclass(frozen=True)
class WindowSize:
    examples: int
    rows: int


def window_size(
    first: Callable[[int], tuple[np.ndarray, np.ndarray]], room: np.ndarray
) -> WindowSize:
    """`first(n)` gives the sizes and the tasks of the first n examples."""
    sizes, tasks = first(BLOCK)
    rows_per_block = BLOCK * (sizes / room).max(axis=1).mean()
    examples = BLOCK * min(_MOST_BLOCKS, math.ceil(_TARGET_ROWS[len(room)] / rows_per_block))
    if examples > BLOCK:
        sizes, tasks = first(examples)
    tasks = np.unique(tasks, return_inverse=True)[1]
    return WindowSize(examples, rows_per_window(sizes, tasks, room))


class Windows:
    def __init__(
        self,
        order: MixtureOrder,
        columns: Sequence[str],
        lengths: Mapping[str, int],
        row_lengths: Mapping[str, int],
        pack: bool,
    ) -> None:
        """`lengths` limit each side of an example, and `row_lengths` each side of a row."""
        self._order, self._pack = order, pack
        self._new_reader = partial(BlockReader, order, columns, lengths)
        self._reader = self._new_reader()
        self._sides, self._room = (
            list(order.format.sides.values()),
            np.array(list(row_lengths.values())),
        )
        # Set where other processes of this machine read the same windows.
        self.shared: SharedWork | None = None
        self._first: Block | None = None
        self._last: tuple[int, Window] | None = None
        # For a finite stream, the leftovers of each window read so far.
        self.left_over: dict[int, LeftOver | None] = {}

    @cached_property
    def size(self) -> WindowSize:
        """The size that all windows have, estimated from the first."""
        return self._measure() if self._pack else WindowSize(BLOCK, BLOCK)

    @cached_property
    def rows(self) -> int | None:
        """The number of rows before the tail, or None if there is no end."""
        if self._count is None or not self._pack:
            return self._order.length
        return (self._count - 1) * self.size.rows + self.window(self._count - 1).rows

    def has_row(self, row: int) -> bool:
        """Whether the row is before the tail. Reads the last window only if the row is near it."""
        if self._count is None or row <= (self._count - 1) * self.size.rows:
            return True
        return row < (self.rows or 0)

    def window(self, number: int, reader: BlockReader | None = None) -> Window:
        if self._last is None or self._last[0] != number:
            make = partial(self._make, reader or self._reader)
            made = self.shared.get(number, make, self._count) if self.shared else make(number)
            self._last = number, made
            if self._count is not None:
                self.left_over[number] = made.left_over
        return self._last[1]

    @property
    def unread(self) -> list[int]:
        """The windows that `tail` has yet to read."""
        numbers = range(self._count or 0) if self._pack else ()
        return [number for number in numbers if number not in self.left_over]

    @cached_property
    def tail(self) -> Window | None:
        """The examples of a finite stream that found no room in their windows, or None.

        It reads every window that this process has not read yet.
        """
        # A reader reports each fault once, and these windows may never be delivered.
        unread, reader = self.unread, self._new_reader()
        shown = progress("Finding examples left over from packing", len(unread))
        is_quiet = self._order.log.is_quiet or not unread
        with nullcontext(lambda _: None) if is_quiet else shown as advance:
            for number in unread:
                self.window(number, reader)
                advance(1)
        parts = [part for _, part in sorted(self.left_over.items()) if part]
        if not parts:
            return None
        examples = pa.concat_tables([part.examples for part in parts], promote_options="default")
        sizes = np.concatenate([part.sizes for part in parts])
        placed, row_starts = self._arrange(sizes, len(self.left_over), None, is_last=True)
        replaced = np.concatenate([part.replaced for part in parts])[placed]
        no_faults = Report(range(0), {})
        return Window(examples.take(placed), row_starts, replaced, None, no_faults)

    @property
    def _count(self) -> int | None:
        return self._order.length and -(-self._order.length // self.size.examples)

    def _measure(self) -> WindowSize:
        def first(examples: int) -> tuple[np.ndarray, np.ndarray]:
            # A reader reports each fault once, and this block may never be delivered.
            self._first = self._new_reader().read(self._positions(0, examples))
            return self._first.sizes(self._sides), self._first.members

        return window_size(first, self._room)

    def _positions(self, number: int, size: int) -> range:
        stop = (number + 1) * size
        return range(number * size, min(stop, self._order.length or stop))

    def _make(self, reader: BlockReader, number: int) -> Window:
        positions = self._positions(number, self.size.examples)
        first, self._first = self._first, None
        block = first if first and number == 0 else reader.read(positions)
        placed, row_starts = np.arange(len(positions)), np.arange(len(positions) + 1)
        left_over = None
        if self._pack:
            sizes, is_last = block.sizes(self._sides), positions.stop == self._order.length
            placed, row_starts = self._arrange(sizes, number, self.size.rows, is_last)
            if len(placed) < len(positions):
                rest = np.setdiff1d(np.arange(len(positions)), placed)
                examples = block.examples.take(block.places[rest])
                left_over = LeftOver(examples, sizes[rest], block.replaced[rest])
        examples = block.examples.take(block.places[placed])
        return Window(examples, row_starts, block.replaced[placed], left_over, block.report)

    def _arrange(
        self, sizes: np.ndarray, number: int, rows: int | None, is_last: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The examples that fit in `rows`, in the order of the rows, and where each row starts."""
        assignment = first_fit(sizes, self._room, rows)
        if rows is None or is_last:
            rows = int(assignment.max()) + 1
        assignment = fill_empty_rows(assignment, rows)
        placed = np.flatnonzero(assignment != NO_ROW)
        # First-fit leaves the rows sorted by the length of their examples, so shuffle them.
        row_of = permute(np.arange(rows), rows, derive_key("rows", self._order.seed, number))
        shuffled = row_of[assignment[placed]]
        row_starts = np.concatenate([[0], np.bincount(shuffled, minlength=rows).cumsum()])
        return placed[np.argsort(shuffled, kind="stable")], row_starts
