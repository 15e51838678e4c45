"""Which rows of a split are read together."""

from collections.abc import Iterator, Sized

import numpy as np

from ..sources import Rows
from ..system.randomness import permute

# What is read, rendered and tokenised at once, in bytes of source rows.
BYTES_AT_ONCE = 2**24
FIRST_BATCH_ROWS = 32
_BATCH_ROWS = 1024
_RANGE_ROWS = 4096
_MEASURED_ROWS = 256


def growing_batches(
    positions: range, row_bytes: int, first: int = FIRST_BATCH_ROWS
) -> Iterator[range]:
    """Small batches first, so that the first example comes soon."""
    most = max(1, min(_BATCH_ROWS, BYTES_AT_ONCE // row_bytes))
    start, size = 0, min(first, most)
    while start < len(positions):
        yield positions[start : start + size]
        start, size = start + size, min(2 * size, most)


def sample_rows(rows: Sized, positions: range, key: int) -> np.ndarray:
    """The rows at some positions of a seeded order. `range(n)` gives a sample of at most n.

    The first rows would be a poor sample: some splits are sorted by label.
    """
    wanted = np.arange(positions.start, min(positions.stop, len(rows)), positions.step)
    return permute(wanted, len(rows), key) if len(wanted) else wanted


def row_ranges(rows: Rows) -> list[range]:
    """Even runs of rows, of which there is at least one. They depend on the source alone."""
    sample = rows.take(range(0, len(rows), max(1, len(rows) // _MEASURED_ROWS)))
    fitting = max(1, BYTES_AT_ONCE // max(1, int(sample.nbytes) // max(1, len(sample))))
    # A power of two, so that a small difference in the estimate seldom moves a boundary.
    most = min(_RANGE_ROWS, 2 ** (fitting.bit_length() - 1))
    size = len(rows)
    count = max(1, -(-size // most))
    return [range(size * i // count, size * (i + 1) // count) for i in range(count)]
