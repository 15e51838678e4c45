"""A mixture as NumPy batches."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..examples.fingerprints import digest
from ..examples.kinds import refuse_attachments
from ..examples.kinds.layout import Counts, Placed
from ..examples.limits import default_limits
from ..system import log
from ..system.jobs import core_count
from ..system.migrations import old_window_start
from .failing_rows import count_failures, first_failures
from .order import MixtureOrder
from .packing import PACKING_VERSION
from .reader import Item, Reader, check_shard
from .shared_work import SharedWork
from .windows import Window, Windows


class MadeBatch(NamedTuple):
    features: Item
    counts: Counts
    # By member, why a row was skipped in the windows that the batch's rows come from.
    failures: dict[int, str]
    # Examples that those windows had no room for, by window, so that making the tail need not read
    # them again.
    left_over: dict[int, pa.Table | None]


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
        format = order.format
        sides, lengths = tuple(format.sides), lengths or default_limits(order.members[0].task.model)
        self._lengths = _by_side("lengths", lengths, sides)
        self._widths = _by_side("row_lengths", row_lengths or self._lengths, sides)
        if any(self._widths[side] < self._lengths[side] for side in sides):
            raise ValueError(f"row_lengths is {row_lengths}, but must be at least {self._lengths}")
        if self._widths != self._lengths and not pack:
            raise ValueError("row_lengths is for packing: without it, a row has one example")
        if pack:
            tasks = (member.task for member in order.members)
            refuse_attachments(tasks, "a packed batch", "Use promptmix.batches(..., pack=False)")
        format.check(self._lengths)
        self.counts = format.counts_type()
        self._batch_size, self.is_packed = batch_size, pack
        self._own_rows = batch_size // self._shards
        self._own_first = index * self._own_rows
        self._workers = 1
        super().__init__(order, start_step)

    def _restart(self, start: int) -> None:
        """Loading a state may have replaced the order, so all that holds it is built anew."""
        super()._restart(start)
        self._windows = Windows(self.order, self._lengths, self._widths, self.is_packed)
        self.share_among(self._workers)

    @property
    def length(self) -> int | None:
        """The number of batches, or None if endless. With packing, this reads every window."""
        if self.order.length is None:
            return None
        tail = self._windows.tail
        steps = self._tail_step + (-(-tail.packing.rows // self._batch_size) if tail else 0)
        return max(0, steps - self._start)

    @property
    def knows_length(self) -> bool:
        """Whether `length` reads one window at most."""
        return len(self._windows.unread) <= 1

    def has(self, number: int) -> bool:
        return self.is_before_tail(number) or super().has(number)

    def is_before_tail(self, number: int) -> bool:
        """Whether a batch precedes the tail: the last batches, of examples that found no room."""
        return self._windows.has_row(self._first_row(self._start + number))

    @property
    def step(self) -> int:
        """The number of the next batch. Pass it as `start_step` to resume from here."""
        return self._start + self.consumed

    def position_at(self, step: int, packing_version: int = PACKING_VERSION) -> int:
        """The position in `order` from which to go on after `step` steps, so as to skip nothing.

        For the packing of 0.2.0 and 0.3.0, that is the start of the step's window.
        """
        if self.is_packed and packing_version == 1:
            room = np.array(list(self._widths.values()))
            return old_window_start(self._windows.reader, room, self._first_row(step))
        return self._windows.position_at(self._first_row(step))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each feature in this shard's batches."""
        return self.order.format.shapes(self._own_rows, self._widths, self.is_packed)

    def share_among(self, workers: int) -> None:
        """Lets the shards and workers of one machine share the packing: each needs every window."""
        self._workers, shared = workers, self._windows.shared
        processes = min(self._shards * workers, core_count())
        if processes > (shared.processes if shared else 1):
            key = digest(
                self._state()["fingerprint"],
                self.order.skips_failing_rows,
                None if self.is_packed else self._windows.size,
                # Another release might hand over windows in another form.
                version("promptmix"),
            )
            self._windows.shared = SharedWork(key, processes)

    def item(self, number: int) -> Item:
        return self.deliver(self.make(number))

    def make(self, number: int) -> MadeBatch:
        """Builds a batch without counting it, so that a worker process can do this.

        A stream that ends fills up its last batch with rows of padding. Examples that found no room
        follow it, in batches of their own.
        """
        first = self._first_row(self._start + number) + self._own_first
        per_row, done = np.zeros(self._own_rows, np.int64), 0
        tables, failures, overflow = [], dict[int, str](), 0
        for window, rows in self._pieces(self._start + number):
            starts = window.packing.row_starts[rows.start : rows.stop + 1]
            per_row[done : done + len(rows)] = np.diff(starts)
            done += len(rows)
            tables.append(window.take(starts[0], starts[-1]))
            failures |= first_failures(window.block.examples)
            if rows.start == 0 and self.order.length is None:
                overflow += window.overflow
        format, placed = self.order.format, Placed(pa.concat_tables(tables), per_row)
        if format.attachment:
            positions, sources = range(first, first + done), placed.examples["row"].to_pylist()
            placed = placed._replace(attached=self.order.attachments(positions, sources))
        features = format.arrays(placed, self._widths, self.is_packed)
        counts = format.counts(placed, self._widths)
        counts.overflow, counts.failing_rows = overflow, count_failures(placed.examples)
        size, known = self._windows.size.rows, self._windows.left_over
        numbers = range(first // size, (first + done - 1) // size + 1)
        return MadeBatch(features, counts, failures, {n: known[n] for n in numbers if n in known})

    def deliver(self, batch: MadeBatch) -> Item:
        """Counts a batch, and warns of what is wrong with it."""
        self.counts += batch.counts
        self.order.warn_of_failures(batch.failures)
        if batch.counts.overflow:
            log.warn(f"no room to pack {batch.counts.overflow} of the examples; they are left out.")
        return batch.features

    def advance(self, batch: MadeBatch) -> Item:
        """Like `next`, for a batch that a worker has already built with `make`."""
        self.consumed += 1
        self._windows.left_over |= batch.left_over
        return self.deliver(batch)

    def _settings(self) -> dict[str, Any]:
        packing = {"row_lengths": self._widths, "the packing's version": PACKING_VERSION}
        return super()._settings() | {
            "batch_size": int(self._batch_size),
            "lengths": self._lengths,
            "pack": bool(self.is_packed),
            **(packing if self.is_packed else {}),
            **({"input_eos": True} if self.order.members[0].task.input_eos else {}),
        }

    @property
    def _tail_step(self) -> int:
        """The tail's first step. It starts a new batch, so that no earlier batch depends on it."""
        return self.order.first_place + -(-(self._windows.rows or 0) // self._batch_size)

    def _first_row(self, step: int) -> int:
        return (step - self.order.first_place) * self._batch_size

    def _pieces(self, step: int) -> Iterator[tuple[Window, range]]:
        """This shard's rows. There is at least one piece, which may have no rows."""
        windows, size = self._windows, self._windows.size.rows
        start = self._first_row(step) + self._own_first
        stop = start + self._own_rows
        if not windows.has_row(self._first_row(step)) and (tail := windows.tail):
            first = min(tail.packing.rows, start - self._first_row(self._tail_step))
            yield tail, range(first, min(tail.packing.rows, first + self._own_rows))
        elif not windows.has_row(start):
            window = windows.window(((windows.rows or 0) - 1) // size)
            yield window, range(window.packing.rows, window.packing.rows)
        while start < stop and windows.has_row(start):
            number, first = divmod(start, size)
            window = windows.window(number)
            rows = range(first, min(window.packing.rows, first + stop - start))
            yield window, rows
            start += len(rows)


def _by_side(name: str, lengths: Mapping[str, int], sides: tuple[str, ...]) -> dict[str, int]:
    if set(lengths) != set(sides) or min(lengths.values()) < 1:
        needed = " and ".join(map(repr, sides))
        raise ValueError(f"{name} is {lengths}, but needs positive {needed}")
    return {side: int(lengths[side]) for side in sides}
