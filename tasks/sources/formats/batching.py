"""How many rows go into one Arrow batch."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

# Large enough that a random `take` visits few batches, small enough to convert in little memory.
BATCH_ROWS = 2**14
BATCH_BYTES = 2**23

_Row = TypeVar("_Row")


def batched(rows: Iterable[tuple[_Row, int]], most: int | None = None) -> Iterator[list[_Row]]:
    """Batches of rows that come with their sizes. The last may be empty, so there is always one."""
    batch: list[_Row] = []
    total = 0
    for row, size in rows:
        batch.append(row)
        total += size
        if len(batch) == (most or BATCH_ROWS) or total >= BATCH_BYTES:
            yield batch
            batch, total = [], 0
    yield batch
