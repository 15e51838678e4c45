"""Default lengths, which come from the data and stay within the model's limit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..system.errors import SourceError, TemplateError
from ..system.progress import progress
from ..system.randomness import derive_key
from .arrays import list_lengths
from .lazy import LazySplit
from .row_batches import sample_rows

# The limit of a model that has none of its own. T5's positions are relative, but its attention
# takes memory by the square of the length. T0 was trained with inputs of this length.
UNLIMITED_MODEL_LENGTH = 1024
_SAMPLED_ROWS = 16_384
_SAMPLED_BYTES = 2**25
_LEAST_ROWS_OF_A_TASK = 64


def length_for(longest: int, *, least: int, most: int) -> int:
    """The power of two that holds `longest` tokens, raised to `least` and then limited to `most`.

    Rounding up leaves room for examples and answers that were not measured.
    """
    return min(most, max(least, 1 << max(0, longest - 1).bit_length()))


def longest_examples(splits: Sequence[LazySplit], enough: Mapping[str, int]) -> dict[str, int]:
    """The most tokens that an example has on each side, in a fixed sample of the splits.

    Small splits are read whole. Reading stops once every side has `enough`.
    """
    longest = dict.fromkeys(enough, 0)
    with progress("Measuring lengths", len(splits)) as advance:
        for split in splits:
            columns = {side: split.format.sides[side] for side in enough}
            for rows in _sampled_rows(split, len(splits)):
                for table in _examples_that_render(split, rows, list(columns.values())):
                    for side, column in columns.items():
                        here = int(list_lengths(table[column]).max(initial=0))
                        longest[side] = max(longest[side], here)
                if all(longest[side] >= enough[side] for side in enough):
                    return longest
            advance(1)
    return longest


def _sampled_rows(split: LazySplit, splits: int) -> Iterator[np.ndarray]:
    """Of the rows that it keeps, since a filter may keep few."""
    share = min(_SAMPLED_ROWS, _SAMPLED_BYTES // split.example_bytes) // splits
    size, key = len(split), derive_key("lengths", split.task.name)
    for turns in split.growing_batches(range(min(size, max(_LEAST_ROWS_OF_A_TASK, share)))):
        yield split.kept.rows(sample_rows(split, turns, key))


def _examples_that_render(
    split: LazySplit, rows: np.ndarray, columns: list[str]
) -> Iterator[pa.Table]:
    """Passes over failing rows. Whoever reads the examples reports those."""
    try:
        yield split.cut(split.of_rows(rows, split.format.uncut_columns(columns)).table, {})
    except (TemplateError, SourceError):
        for half in np.array_split(rows, 2) if len(rows) > 1 else ():
            yield from _examples_that_render(split, half, columns)
