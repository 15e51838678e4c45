"""Rows of examples as the arrays that a kind of model takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from ..examples.arrays import flat_values
from .order import MixtureOrder
from .reader import Item

T0_LENGTHS = {"inputs": 1024, "targets": 256}


class Counts:
    """Running totals over the batches that one shard has given. A saved state does not keep them.

    Attributes:
        examples: The examples in those batches.
        overflow: Examples that an endless stream left out because packing had no room for them.
            Only the shard with their window's first row counts them.
        failing_rows: Examples that replaced a row on which the template failed.
    """

    examples: int
    overflow: int
    failing_rows: int

    def __iadd__(self, other: Self) -> Self:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)
        return self


@dataclass
class BatchCounts(Counts):
    """The `counts` of encoder-decoder batches. See also `Counts`.

    Attributes:
        input_tokens: Encoder positions that hold a token.
        input_padding: Encoder positions that hold padding.
        target_tokens: Decoder positions that hold a token.
        target_padding: Decoder positions that hold padding.
        truncated_inputs: Examples that lost the end of their input.
        truncated_targets: Examples that lost the end of their target, which keeps its EOS.
    """

    examples: int = 0
    input_tokens: int = 0
    input_padding: int = 0
    target_tokens: int = 0
    target_padding: int = 0
    truncated_inputs: int = 0
    truncated_targets: int = 0
    overflow: int = 0
    failing_rows: int = 0


class Placed(NamedTuple):
    """Some rows of a batch, which may end in rows that are all padding."""

    examples: pa.Table
    # How many of them each row has.
    per_row: np.ndarray
    # The rows' numbers in the stream, without those of padding.
    numbers: range


class Side(NamedTuple):
    values: np.ndarray
    # From 1 in each row, and 0 for padding.
    segments: np.ndarray
    # From 0 in each example.
    positions: np.ndarray


def lay_out(rows: Placed, column: str, width: int, padding: int) -> Side:
    values, offsets = flat_values(rows.examples[column])
    sizes, ends = np.diff(offsets), np.cumsum(rows.per_row)
    firsts = ends - rows.per_row
    filled = np.arange(width) < (offsets[ends] - offsets[firsts])[:, None]
    side = Side(np.full(filled.shape, padding, np.int32), *np.zeros((2, *filled.shape), np.int32))
    side.values[filled] = values.to_numpy()
    segments = np.arange(1, len(sizes) + 1) - np.repeat(firsts, rows.per_row)
    side.segments[filled] = np.repeat(segments.astype(np.int32), sizes)
    side.positions[filled] = np.arange(offsets[-1], dtype=np.int32) - np.repeat(offsets[:-1], sizes)
    return side


class Layout(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `batch` reads."""

    @property
    def default_lengths(self) -> Mapping[str, int]: ...

    @property
    def counts_type(self) -> Callable[[], Counts]: ...

    def check(self, lengths: Mapping[str, int]) -> None:
        """Raises if examples cannot be cut to these."""

    def shapes(self, rows: int, widths: Mapping[str, int]) -> dict[str, tuple[int, ...]]: ...

    def batch(self, rows: Placed, widths: Mapping[str, int]) -> tuple[Item, Counts]: ...


class EncoderDecoderLayout:
    """The features of seqio's `EncDecFeatureConverter`."""

    columns: tuple[str, ...] = ("inputs", "targets")
    default_lengths = T0_LENGTHS
    counts_type = BatchCounts

    def __init__(self, order: MixtureOrder, pack: bool) -> None:
        self._order, self._pack = order, pack
        self._pad_id = order.format.tokenizer.pad_id

    def check(self, lengths: Mapping[str, int]) -> None:
        pass

    def shapes(self, rows: int, widths: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        sides = (Side(*np.zeros((3, rows, widths[n]), np.int32)) for n in ("inputs", "targets"))
        return {name: array.shape for name, array in self._features(*sides).items()}

    def batch(self, rows: Placed, widths: Mapping[str, int]) -> tuple[Item, BatchCounts]:
        inputs, targets = (lay_out(rows, n, widths[n], self._pad_id) for n in ("inputs", "targets"))
        input_tokens, target_tokens = (int(np.count_nonzero(s.segments)) for s in (inputs, targets))
        counts = self.counts_type(
            examples=len(rows.examples),
            input_tokens=input_tokens,
            input_padding=inputs.segments.size - input_tokens,
            target_tokens=target_tokens,
            target_padding=targets.segments.size - target_tokens,
            truncated_inputs=count_true(rows, "truncated_inputs"),
            truncated_targets=count_true(rows, "truncated_targets"),
        )
        return self._features(inputs, targets), counts

    def _features(self, inputs: Side, targets: Side) -> Item:
        shifted = np.roll(targets.values, 1, axis=1)
        if self._pack:
            shifted[targets.positions == 0] = self._pad_id
        shifted[:, 0] = self._pad_id
        features = {
            "encoder_input_tokens": inputs.values,
            "decoder_target_tokens": targets.values,
            "decoder_input_tokens": shifted,
            "decoder_loss_weights": (targets.segments > 0).astype(np.int32),
        }
        for name, side in {"encoder": inputs, "decoder": targets}.items() if self._pack else ():
            features |= {f"{name}_segment_ids": side.segments, f"{name}_positions": side.positions}
        return features


def count_true(rows: Placed, column: str) -> int:
    return sum(chunk.true_count for chunk in rows.examples[column].chunks)
