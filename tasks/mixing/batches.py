"""A mixture as NumPy batches, laid out as by seqio's `EncDecFeatureConverter`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..experiment.specs import refuse_speech
from .order import MixtureOrder
from .packing import PACKING_VERSION
from .reader import Item, Reader, check_shard
from .windows import SIDES, Window, Windows

T0_LENGTHS = {"inputs": 1024, "targets": 256}


@dataclass
class BatchCounts:
    """Of the batches that a stream has given."""

    examples: int = 0
    input_tokens: int = 0
    input_padding: int = 0
    target_tokens: int = 0
    target_padding: int = 0
    # Examples that lost the end of their input, or of their target before its EOS.
    truncated_inputs: int = 0
    truncated_targets: int = 0
    # Examples left out for want of room in their window. The shard with its first row counts them.
    overflow: int = 0


class BatchStream(Reader):
    """`batch_size` is of all shards together, so a step is the same for any number of them."""

    _PLACE = "step"
    _carries_audio = False

    def __init__(
        self,
        order: MixtureOrder,
        batch_size: int,
        lengths: Mapping[str, int] = T0_LENGTHS,
        pack: bool = True,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        if pack or not self._carries_audio:
            tasks = (member.task for member in order.members)
            batch = "a packed batch" if pack else "a batch of tokens"
            refuse_speech(tasks, batch, "Use promptmix.batches(..., pack=False)")
        index, count = check_shard(shard)
        if batch_size < 1 or batch_size % count:
            raise ValueError(f"batch_size {batch_size} must be a multiple of the {count} shards")
        if set(lengths) != set(SIDES) or min(lengths.values()) < 1:
            raise ValueError(f"lengths is {lengths}, but needs positive 'inputs' and 'targets'")
        if start_step < 0:
            raise ValueError(f"start_step is {start_step}, but must be 0 or more")
        super().__init__(order, start_step)
        self.counts = BatchCounts()
        self._windows = Windows(order, (lengths["inputs"], lengths["targets"]), pack)
        self._batch_size = batch_size
        self._own_rows = batch_size // count
        self._own_first = index * self._own_rows

    @property
    def length(self) -> int | None:
        rows = self._windows.rows
        return None if rows is None else max(0, -(-rows // self._batch_size) - self._start)

    @property
    def step(self) -> int:
        """The `start_step` at which a new stream would go on from here."""
        return self._start + self._consumed

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in _features(*self._blank(), self._windows.pack).items()}

    def item(self, number: int) -> Item:
        """The last batch of a stream that ends is filled up with rows of padding."""
        first = self._first_row(number)
        inputs, targets = self._blank()
        done = 0
        for window, rows in self._pieces(first, first + self._own_rows):
            here = slice(done, done + len(rows))
            self.counts.truncated_inputs += _lay_out(window, rows, 0, inputs[:, here])
            self.counts.truncated_targets += _lay_out(window, rows, 1, targets[:, here])
            self.counts.overflow += window.overflow if rows.start == 0 else 0
            done = here.stop
        self._count(inputs[1], targets[1])
        return _features(inputs, targets, self._windows.pack)

    def _settings(self) -> dict[str, Any]:
        windows = self._windows
        return super()._settings() | {
            "batch_size": int(self._batch_size),
            "lengths": dict(zip(SIDES, windows.limits.tolist(), strict=True)),
            "pack": bool(windows.pack),
            **({"the packing's version": PACKING_VERSION} if windows.pack else {}),
        }

    def _first_row(self, number: int) -> int:
        return (self._start + number) * self._batch_size + self._own_first

    def _blank(self) -> tuple[np.ndarray, np.ndarray]:
        """Ids, segments and positions, of the inputs and of the targets."""
        inputs, targets = (np.zeros((3, self._own_rows, n), np.int32) for n in self._windows.limits)
        return inputs, targets

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[Window, range]]:
        stop = min(stop, self._windows.rows or stop)
        while start < stop:
            number, first = divmod(start, self._windows.shape.rows)
            window = self._windows.window(number)
            rows = range(first, min(window.rows, first + stop - start))
            yield window, rows
            start += len(rows)

    def _count(self, input_segments: np.ndarray, target_segments: np.ndarray) -> None:
        inputs, targets = (int(np.count_nonzero(x)) for x in (input_segments, target_segments))
        self.counts.examples += int(target_segments.max(axis=1).sum())
        self.counts.input_tokens += inputs
        self.counts.input_padding += input_segments.size - inputs
        self.counts.target_tokens += targets
        self.counts.target_padding += target_segments.size - targets


def _lay_out(window: Window, rows: range, side: int, out: np.ndarray) -> int:
    """Writes one side's ids, segments and positions, and returns how many examples were cut."""
    bounds = window.row_starts[rows.start : rows.stop + 1]
    examples = window.examples[bounds[0] : bounds[-1]]
    tokens, sizes = window.tokens[side], window.sizes[examples, side]
    per_row = np.diff(bounds)
    first_in_row = np.repeat(bounds[:-1] - bounds[0], per_row)
    ends = sizes.cumsum()
    begins = ends - sizes

    positions = np.arange(ends[-1]) - np.repeat(begins, sizes)
    sources = np.repeat(tokens.starts[examples], sizes) + positions
    lost = tokens.lengths[examples] - sizes
    if SIDES[side] == "targets":
        sources[ends - 1] += lost  # A target that is cut keeps its EOS.
    segments = np.arange(1, len(examples) + 1) - first_in_row
    filled = np.arange(out.shape[2]) < np.add.reduceat(sizes, bounds[:-1] - bounds[0])[:, None]
    out[0][filled] = tokens.ids[sources]
    out[1][filled] = np.repeat(segments, sizes)
    out[2][filled] = positions
    return int(np.count_nonzero(lost))


def _features(inputs: np.ndarray, targets: np.ndarray, pack: bool) -> Item:
    shifted = np.roll(targets[0], 1, axis=1)
    if pack:
        shifted[targets[2] == 0] = 0
    shifted[:, 0] = 0
    features = {
        "encoder_input_tokens": inputs[0],
        "decoder_target_tokens": targets[0],
        "decoder_input_tokens": shifted,
        "decoder_loss_weights": (targets[1] > 0).astype(np.int32),
    }
    if pack:
        features |= {"encoder_segment_ids": inputs[1], "encoder_positions": inputs[2]}
        features |= {"decoder_segment_ids": targets[1], "decoder_positions": targets[2]}
    return features
