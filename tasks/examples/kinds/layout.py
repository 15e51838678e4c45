"""Rows of examples as padded arrays, and the counts that come with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..arrays import flat_values


@dataclass
class Counts:
    """Running totals over the batches that one shard has given. A saved state does not keep them.

    Attributes:
        examples: The examples in those batches.
        overflow: Examples that an endless stream left out because packing had no room for them.
            Only the shard with their window's first row counts them.
        failing_rows: Examples that replaced a row on which the template failed.
    """

    examples: int = 0
    overflow: int = 0
    failing_rows: int = 0

    def __iadd__(self, other: Self) -> Self:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)
        return self


class Placed(NamedTuple):
    """Some rows of a batch, which may end in rows that are all padding."""

    examples: pa.Table
    # How many of them each row has.
    per_row: np.ndarray
    # Each example's attachment, if the kind has one.
    attached: Sequence[np.ndarray] = ()

    def count(self, column: str) -> int:
        """The sum of a column of flags or numbers."""
        return int(self.examples[column].to_numpy().sum())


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
    # A skipped example is empty, and gets no number.
    is_skipped = (
        rows.examples["too_long"] if "too_long" in rows.examples.column_names else sizes < 0
    )
    reached = np.concatenate([[0], np.cumsum(~np.asarray(is_skipped))])
    segments = reached[1:] - np.repeat(reached[firsts], rows.per_row)
    side.segments[filled] = np.repeat(segments.astype(np.int32), sizes)
    side.positions[filled] = np.arange(offsets[-1], dtype=np.int32) - np.repeat(offsets[:-1], sizes)
    return side
