"""A mixture as NumPy batches."""

import logging
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..examples.causal import CausalFormat
from ..examples.fingerprints import digest
from ..jobs import core_count
from .causal_layout import CausalLayout
from .faults import Report
from .layouts import Counts, EncoderDecoderLayout, Layout, Placed
from .order import MixtureOrder
from .packing import PACKING_VERSION
from .reader import Item, Reader, check_shard
from .sharing import SharedWork
from .windows import LeftOver, Window, Windows

_logger = logging.getLogger("promptmix")


class MadeBatch(NamedTuple):
    features: Item
    counts: Counts
    # One for each window that the batch's rows come from.
    reports: list[Report]
    # Examples that those windows had no room for, by window, so that making the tail need not read
    # them again.
    left_over: dict[int, LeftOver | None]


class BatchStream(Reader):
    """The iterator that `promptmix.batches` returns.

    `batch_size` counts the rows of all shards, so a step has the same examples for any number of
    shards. Save and restore the position with `state_dict` and `load_state_dict`.

    Attributes:
        step: The number of the next batch.
        counts: The examples, tokens, padding and truncation in this shard's batches so far.
    """

    _PLACE = "step"

    def __init__(
        self,
        order: MixtureOrder,
        batch_size: int,
        lengths: Mapping[str, int] | None = None,
        pack: bool = True,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        row_lengths: Mapping[str, int] | None = None,
    ) -> None:
        index, self._shards = check_shard(shard)
        if batch_size < 1 or batch_size % self._shards:
            raise ValueError(f"batch_size {batch_size} must be a multiple of the {shard[1]} shards")
        if start_step < 0:
            raise ValueError(f"start_step is {start_step}, but must be 0 or more")
        super().__init__(order, start_step)
        self._layout = layout = _layout(order, pack)
        sides = tuple(order.format.sides)
        self._lengths = _by_side("lengths", lengths or layout.default_lengths, sides)
        self._widths = _by_side("row_lengths", row_lengths or self._lengths, sides)
        if any(self._widths[side] < self._lengths[side] for side in sides):
            raise ValueError(f"row_lengths is {row_lengths}, but must be at least {self._lengths}")
        if self._widths != self._lengths and not pack:
            raise ValueError("row_lengths is for packing: without it, a row has one example")
        layout.check(self._lengths)
        self.counts = layout.counts_type()
        self._batch_size, self._pack = batch_size, pack
        self._own_rows = batch_size // self._shards
        self._own_first = index * self._own_rows
        self._windows = Windows(order, layout.columns, self._lengths, self._widths, pack)
        self.share_among(1)

    @property
    def length(self) -> int | None:
        """The number of batches, or None if endless. With packing, this reads every window."""
        if self.order.length is None:
            return None
        tail = self._windows.tail
        steps = self._tail_step + (-(-tail.rows // self._batch_size) if tail else 0)
        return max(0, steps - self._start)

    @property
    def knows_length(self) -> bool:
        """Whether `length` reads one window at most."""
        return len(self._windows.unread) <= 1

    def has(self, number: int) -> bool:
        return self.is_before_tail(number) or super().has(number)

    def is_before_tail(self, number: int) -> bool:
        """Whether a batch precedes the tail: the last batches, of examples that found no room."""
        return self._windows.has_row((self._start + number) * self._batch_size)

    @property
    def step(self) -> int:
        """The number of the next batch. Pass it as `start_step` to resume from here."""
        return self._start + self._consumed

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each feature in this shard's batches."""
        return self._layout.shapes(self._own_rows, self._widths)

    def share_among(self, workers: int) -> None:
        """Lets the shards and workers of one machine share the packing: each needs every window."""
        processes, shared = min(self._shards * workers, core_count()), self._windows.shared
        if processes > (shared.processes if shared else 1):
            # Another release might hand over windows in another form.
            same = (version("promptmix"), self.order.skips_failing_rows)
            key = digest(self._state()["fingerprint"], *same)
            self._windows.shared = SharedWork(key, processes)

    def item(self, number: int) -> Item:
        return self.deliver(self.make(number))

    def make(self, number: int) -> MadeBatch:
        """Builds a batch without counting it, so that a worker process can do this.

        A stream that ends fills up its last batch with rows of padding. Examples that found no room
        follow it, in batches of their own.
        """
        first = (self._start + number) * self._batch_size + self._own_first
        per_row, done = np.zeros(self._own_rows, np.int64), 0
        tables, reports, overflow, replaced = [], [], 0, 0
        for window, rows in self._pieces(self._start + number):
            starts = window.row_starts[rows.start : rows.stop + 1]
            per_row[done : done + len(rows)] = np.diff(starts)
            done += len(rows)
            tables.append(window.examples[starts[0] : starts[-1]])
            reports.append(window.report)
            replaced += int(window.replaced[starts[0] : starts[-1]].sum())
            if window.left_over and rows.start == 0 and self.order.length is None:
                overflow += len(window.left_over.examples)
        placed = Placed(pa.concat_tables(tables), per_row, range(first, first + done))
        features, counts = self._layout.batch(placed, self._widths)
        counts.overflow, counts.failing_rows = overflow, replaced
        size, known = self._windows.size.rows, self._windows.left_over
        numbers = range(first // size, (first + done - 1) // size + 1)
        return MadeBatch(features, counts, reports, {n: known[n] for n in numbers if n in known})

    def deliver(self, batch: MadeBatch) -> Item:
        """Counts a batch, and warns of what is wrong with it."""
        self.counts += batch.counts
        for report in batch.reports:
            self.order.log.add(report)
        if batch.counts.overflow:
            message = "promptmix: no room to pack %d of the examples up to %d; they are left out."
            _logger.warning(message, batch.counts.overflow, batch.reports[-1].positions[-1])
        return batch.features

    def advance(self, batch: MadeBatch) -> Item:
        """Like `next`, for a batch that a worker has already built with `make`."""
        self._consumed += 1
        self._windows.left_over |= batch.left_over
        return self.deliver(batch)

    def _settings(self) -> dict[str, Any]:
        packing = {"row_lengths": self._widths, "the packing's version": PACKING_VERSION}
        return super()._settings() | {
            "batch_size": int(self._batch_size),
            "lengths": self._lengths,
            "pack": bool(self._pack),
            **(packing if self._pack else {}),
        }

    @property
    def _tail_step(self) -> int:
        """The tail's first step. It starts a new batch, so that no earlier batch depends on it."""
        return -(-(self._windows.rows or 0) // self._batch_size)

    def _pieces(self, step: int) -> Iterator[tuple[Window, range]]:
        """This shard's rows. There is at least one piece, which may have no rows."""
        windows, size = self._windows, self._windows.size.rows
        start = step * self._batch_size + self._own_first
        stop = start + self._own_rows
        if not windows.has_row(step * self._batch_size) and (tail := windows.tail):
            first = min(tail.rows, start - self._tail_step * self._batch_size)
            yield tail, range(first, min(tail.rows, first + self._own_rows))
        elif not windows.has_row(start):
            window = windows.window(((windows.rows or 0) - 1) // size)
            yield window, range(window.rows, window.rows)
        while start < stop and windows.has_row(start):
            number, first = divmod(start, size)
            window = windows.window(number)
            rows = range(first, min(window.rows, first + stop - start))
            yield window, rows
            start += len(rows)


def _layout(order: MixtureOrder, pack: bool) -> Layout:
    if isinstance(order.format, CausalFormat):
        return CausalLayout(order.format)
    if order.has_speech:
        from .speech_layout import SpeechLayout

        return SpeechLayout(order, pack)
    return EncoderDecoderLayout(order, pack)


def _by_side(name: str, lengths: Mapping[str, int], sides: tuple[str, ...]) -> dict[str, int]:
    if set(lengths) != set(sides) or min(lengths.values()) < 1:
        raise ValueError(
            f"{name} is {lengths}, but needs positive {' and '.join(map(repr, sides))}"
        )
    return {side: int(lengths[side]) for side in sides}
