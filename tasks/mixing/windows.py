"""A mixture as rows of packed examples, any of which can be read directly."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..examples.text import flat_values
from ..randomness import derive_key, permute
from .interleaving import BLOCK
from .order import MixtureOrder
from .packing import NO_ROW, fill_empty_rows, first_fit, rows_per_window

SIDES = ("inputs", "targets")
# The margin of a window shrinks with the root of its size; the time to start grows with it.
_ROWS_AIMED_AT = 1024
_MOST_BLOCKS = 8
_logger = logging.getLogger("promptmix")


@dataclass(frozen=True)
class Tokens:
    """The inputs, or the targets, of a window's examples."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class Window:
    tokens: tuple[Tokens, Tokens]
    # Each example's input and target length, once cut to a row's.
    sizes: np.ndarray
    # The examples, row by row, and where each row starts among them.
    examples: np.ndarray
    row_starts: np.ndarray
    # Examples for which there was no room.
    overflow: int

    @property
    def rows(self) -> int:
        return len(self.row_starts) - 1


@dataclass(frozen=True)
class Shape:
    examples: int
    rows: int


class Windows:
    def __init__(self, order: MixtureOrder, limits: tuple[int, int], pack: bool) -> None:
        self.order = order
        self.limits = np.array(limits)
        self.pack = pack
        self._last: tuple[int, Window] | None = None

    @cached_property
    def shape(self) -> Shape:
        """That of every window, judging by the first."""
        if not self.pack:
            return Shape(BLOCK, BLOCK)
        _, sizes, tasks = self._read(self._positions(0, BLOCK))
        rows_per_block = BLOCK * (sizes / self.limits).max(axis=1).mean()
        examples = BLOCK * min(_MOST_BLOCKS, math.ceil(_ROWS_AIMED_AT / rows_per_block))
        if examples > BLOCK:
            _, sizes, tasks = self._read(self._positions(0, examples))
        return Shape(examples, rows_per_window(sizes, tasks, self.limits))

    @cached_property
    def rows(self) -> int | None:
        """Of all windows together, or None if there is no end."""
        if self.order.length is None:
            return None
        last = (self.order.length - 1) // self.shape.examples
        return last * self.shape.rows + self.window(last).rows

    def window(self, number: int) -> Window:
        if self._last is None or self._last[0] != number:
            self._last = number, self._make(number)
        return self._last[1]

    def _positions(self, number: int, size: int) -> range:
        stop = (number + 1) * size
        return range(number * size, min(stop, self.order.length or stop))

    def _make(self, number: int) -> Window:
        positions = self._positions(number, self.shape.examples)
        tokens, sizes, _ = self._read(positions)
        self.order.watch(positions)
        if not self.pack:
            return Window(tokens, sizes, np.arange(len(sizes)), np.arange(len(sizes) + 1), 0)

        rows = self.shape.rows
        assignment = first_fit(sizes, self.limits, rows)
        if positions.stop == self.order.length:
            rows = int(assignment.max()) + 1
        assignment = fill_empty_rows(assignment, rows)
        placed = np.flatnonzero(assignment != NO_ROW)
        if overflow := len(sizes) - len(placed):
            message = "promptmix: no room to pack %d of the examples %d to %d; they are left out."
            _logger.warning(message, overflow, positions.start, positions.stop - 1)
        # First-fit sorts the rows by the length of their examples.
        row_of = permute(np.arange(rows), rows, derive_key("rows", self.order.seed, number))
        shuffled = row_of[assignment[placed]]
        row_starts = np.concatenate([[0], np.bincount(shuffled, minlength=rows).cumsum()])
        examples = placed[np.argsort(shuffled, kind="stable")]
        return Window(tokens, sizes, examples, row_starts, overflow)

    def _read(self, positions: range) -> tuple[tuple[Tokens, Tokens], np.ndarray, np.ndarray]:
        """The examples' tokens, their lengths cut to a row's, and a number for each one's task."""
        tables, places = [], []
        for member, member_places, indices in self.order.by_member(positions):
            tables.append(member.take(indices, SIDES))
            places.append(member_places)
        table, by_position = pa.concat_tables(tables), np.argsort(np.concatenate(places))
        inputs, targets = (
            Tokens(ids.to_numpy(), offsets[:-1][by_position], np.diff(offsets)[by_position])
            for ids, offsets in (flat_values(table[side]) for side in SIDES)
        )
        sizes = np.minimum(np.stack([inputs.lengths, targets.lengths], axis=1), self.limits)
        tasks = np.repeat(np.arange(len(places)), [len(part) for part in places])[by_position]
        return (inputs, targets), sizes, tasks
