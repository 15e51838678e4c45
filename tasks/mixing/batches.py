"""A mixture as NumPy batches."""

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..examples.arrays import without_skipped
from ..examples.kinds import refuse_attachments
from ..examples.kinds.layout import Counts, Placed
from ..examples.lengths import refuse_lossy_default
from ..examples.limits import default_limits
from ..system import log
from ..system.errors import UsageError, counted
from ..system.jobs import core_count
from ..system.migrations import old_window_start
from .failing_rows import count_failures, first_failures
from .order import MixtureOrder
from .packing import PACKING_VERSION
from .read_ahead import Piece, ReadAhead
from .reader import Item, Reader, check_shard
from .shared_work import SharedWork
from .windows import Outcome, Windows

# Of a batch's arrays together, for each position of a row.
_BYTES_PER_TOKEN = 32
_TOKENS_AHEAD = 2**21


class MadeBatch(NamedTuple):
    features: Item
    counts: Counts
    # By member, why a row was skipped.
    failures: dict[int, str]
    # Of the windows that its rows come from, so that making the tail need not read them again.
    outcomes: dict[range, Outcome]
    # The `member`, `number` and `row` of each example, row by row.
    sources: pa.Table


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
        sides = tuple(format.sides)
        if not lengths:
            lengths = default_limits(order.members[0].task.model)
            if format.is_decoder_only:
                refuse_lossy_default([m.lazy for m in order.members], lengths["tokens"], "lengths")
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
        check_memory(self._own_rows, self._widths)
        self._workers = 1
        super().__init__(order.cut_to(self._lengths), start_step)

    def _restart(self, start: int) -> None:
        """Loading a state may have replaced the order, so all that holds it is built anew."""
        super()._restart(start)
        self._windows = Windows(self.order, self._lengths, self._widths, self.is_packed)
        sizes, packed_rows = self._windows.sizes, _TOKENS_AHEAD // sum(self._widths.values())
        most_rows = packed_rows if self.is_packed else sizes.blocks.most_at_once
        self._ahead = ReadAhead(sizes, self._batch_size, most_rows)
        self.share_among(self._workers)

    @property
    def length(self) -> int | None:
        """The number of batches, or None if endless. With packing, this reads every window."""
        if self.order.length is None:
            return None
        return max(0, self.end_step + -(-self._windows.tail.rows // self._batch_size) - self._start)

    @property
    def end_step(self) -> int:
        """The tail's first step, in a stream that ends. No earlier batch depends on the tail."""
        return self.order.first_place + -(-self._windows.rows // self._batch_size)

    @property
    def knows_length(self) -> bool:
        """Whether `length` reads one window at most."""
        return self.order.length is None or len(list(islice(self._windows.unread(), 2))) <= 1

    def has(self, number: int) -> bool:
        return self.is_before_tail(number) or super().has(number)

    def is_before_tail(self, number: int) -> bool:
        """Whether a batch precedes the tail: the last batches, of examples that found no room."""
        return bool(self._windows.span_at(self._first_row(self._start + number)).positions)

    @property
    def step(self) -> int:
        """The number of the next batch. Pass it as `start_step` to resume from here."""
        return self._start + self.consumed

    def position_at(
        self, step: int, packing_version: int = PACKING_VERSION
    ) -> tuple[int, np.ndarray]:
        """For the packing of 0.2.0 and 0.3.0, the position is the start of the step's window."""
        if self.is_packed and packing_version == 1:
            room = np.array(list(self._widths.values()))
            start = old_window_start(self._windows.sizes.blocks, room, self._first_row(step))
            return start, np.zeros(0, np.int64)
        return self._windows.position_at(self._first_row(step))

    def positions(self, step: int) -> np.ndarray:
        """The positions in `order` of a step's examples, over all shards, row by row."""
        pieces = self._pieces(step, 0, self._batch_size)
        return np.concatenate([np.zeros(0, np.int64), *(piece.positions for piece in pieces)])

    def sources(self, step: int) -> list[Item]:
        """The `task` and source `row` of each example in a step, over all shards, row by row.

        Args:
            step: Counted from 0, as `step` is, so one less than in the log of `train`. It may be
                from before a change of the mixture.
        """
        stream = self.as_it_was(step)
        if step < 0 or not len(positions := stream.positions(step)):
            raise ValueError(f"The stream has no step {step}")
        sizes = stream._windows.sizes
        table = without_skipped(sizes.blocks.read(positions, sizes.held).table())
        table = table.select(["member", "row"])
        return [
            {"task": stream.order.names[x["member"]], "row": x["row"]} for x in table.to_pylist()
        ]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each feature in this shard's batches."""
        return self.order.format.shapes(self._own_rows, self._widths, self.is_packed)

    def share_among(self, workers: int) -> None:
        """Lets the shards and workers of one machine share the measuring that packing needs."""
        self._workers, blocks = workers, self._windows.sizes.blocks
        self._windows.sizes.is_divided = self._shards * workers > 1
        if min(self._shards * workers, core_count()) > 1:
            blocks.shared = blocks.shared or SharedWork()

    def item(self, number: int) -> Item:
        return self.deliver(self.make(number))

    def make(self, number: int) -> MadeBatch:
        """Builds a batch without counting it, so that a worker process can do this.

        A stream that ends fills up its last batch with rows of padding. Examples that found no room
        follow it, in batches of their own.
        """
        per_row, done, known = np.zeros(self._own_rows, np.int64), 0, self._windows.outcomes
        tables, positions, outcomes, overflow = [], [], {}, 0
        for piece in self._pieces(self._start + number, self._own_first, self._own_rows):
            per_row[done : done + len(piece.rows)] = np.diff(piece.starts)
            done += len(piece.rows)
            tables.append(self._ahead.take(piece))
            positions.append(piece.positions)
            if piece.span.positions in known:
                outcomes[piece.span.positions] = known[piece.span.positions]
            elif piece.rows.start == 0:
                overflow += len(piece.window.left_over)
        examples = pa.concat_tables(tables or [self._ahead.nothing()])
        format, placed = self.order.format, Placed(examples, per_row)
        if format.attachment and positions:
            attached = self.order.attachments(
                np.concatenate(positions), examples["row"].to_pylist()
            )
            placed = placed._replace(attached=attached)
        features = format.arrays(placed, self._widths, self.is_packed)
        counts = format.counts(placed, self._widths)
        counts.overflow, counts.failing_rows = overflow, count_failures(examples)
        sources = without_skipped(examples).select(["member", "number", "row"])
        return MadeBatch(features, counts, first_failures(examples), outcomes, sources)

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
        self._windows.outcomes |= batch.outcomes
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

    def _left_over_at(self, place: int, position: int) -> np.ndarray:
        stream = self.as_it_was(place)
        if self.is_packed and position == self.order.length and place > stream.end_step:
            order, starts = stream._windows.tail
            given = min((place - stream.end_step) * self._batch_size, len(starts) - 1)
            return np.sort(order[starts[given] :])
        seen = (outcome.left_over for outcome in list(self._windows.outcomes.values()))
        known = np.unique(np.concatenate([np.array(self._left_over, np.int64), *seen]))
        return known[known < position]

    def _first_row(self, step: int) -> int:
        return (step - self.order.first_place) * self._batch_size

    def _pieces(self, step: int, first: int, count: int) -> Iterator[Piece]:
        """`count` rows of a step from its row `first`, as far as the stream has them."""
        windows, start = self._windows, self._first_row(step) + first
        stop = start + count
        if not (span := windows.span_at(self._first_row(step))).positions:
            span = span._replace(first_row=self._first_row(self.end_step))
            if rows := range(windows.tail.rows)[start - span.first_row : stop - span.first_row]:
                yield Piece(span, windows.tail, rows, start - first, range(first, first + count))
            return
        while start < stop and (span := windows.span_at(start)).positions:
            window = windows.window(span)
            rows = range(window.rows)[start - span.first_row : stop - span.first_row]
            yield Piece(span, window, rows, self._first_row(step), range(first, first + count))
            start += len(rows)


def check_memory(rows: int, widths: Mapping[str, int]) -> None:
    needed = rows * max(widths.values()) * _BYTES_PER_TOKEN
    if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise UsageError(
            f"A batch of {counted(rows, 'row')} of the lengths {widths} takes "
            f"{needed / 1e9:,.0f} GB, and this machine has {memory / 1e9:,.0f}. "
            "Lower the lengths or the batch size."
        )


def _by_side(name: str, lengths: Mapping[str, int], sides: tuple[str, ...]) -> dict[str, int]:
    if set(lengths) != set(sides) or min(lengths.values()) < 1:
        needed = " and ".join(map(repr, sides))
        raise ValueError(f"{name} is {lengths}, but needs positive {needed}")
    return {side: int(lengths[side]) for side in sides}
