"""Rows of examples as padded arrays, and the counts that come with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..arrays import count_true, flat_values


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
        """How many examples have this flag."""
        return count_true(self.examples[column])


class Layout:
    """Where the examples of one side go in a batch. `column` is any that has their lengths."""

    def __init__(self, rows: Placed, column: str, width: int, dtype: type = np.int32) -> None:
        self._rows, self._shape, self._dtype = rows, (len(rows.per_row), width), dtype
        self._offsets = flat_values(rows.examples[column])[1]
        self._firsts = np.concatenate([[0], np.cumsum(rows.per_row)])
        self._sizes, self._bounds = np.diff(self._offsets), self._offsets[self._firsts].tolist()

    def values(self, column: str, padding: int) -> np.ndarray:
        return self._padded(flat_values(self._rows.examples[column])[0].to_numpy(), padding)

    def segments(self) -> np.ndarray:
        """From 1 in each row, and 0 for padding. A skipped example is empty, and has no number."""
        examples, is_counted = self._rows.examples, np.ones(len(self._sizes), bool)
        if "too_long" in examples.column_names:
            is_counted = self._sizes > 0
        reached = np.concatenate([[0], np.cumsum(is_counted)])
        numbers = reached[1:] - reached[self._firsts[:-1]].repeat(self._rows.per_row)
        return self._padded(numbers.astype(np.int32).repeat(self._sizes), 0)

    def positions(self) -> np.ndarray:
        """From 0 in each example."""
        places = np.arange(self._offsets[-1], dtype=np.int32)
        return self._padded(places - self._offsets[:-1].repeat(self._sizes), 0)

    def _padded(self, flat: np.ndarray, padding: int) -> np.ndarray:
        array: np.ndarray = np.empty(self._shape, self._dtype)
        for row, (start, stop) in zip(array, pairwise(self._bounds), strict=True):
            row[: stop - start], row[stop - start :] = flat[start:stop], padding
        return array
