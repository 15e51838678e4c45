"""Default lengths, which come from the data and stay within the model's limit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ..system.errors import ExperimentError, ModelError, SourceError, TemplateError, option
from ..system.progress import progress
from ..system.randomness import derive_key
from .arrays import list_lengths
from .lazy import LazySplit, Request, take_all
from .parts import all_parts
from .row_batches import sample_rows

# The limit of a model that has none of its own. T5's positions are relative, but its attention
# takes memory by the square of the length. T0 was trained with inputs of this length.
UNLIMITED_MODEL_LENGTH = 1024
_SAMPLED_ROWS = 16_384
_SAMPLED_BYTES = 2**25
_LEAST_ROWS_OF_A_TASK = 64
# The check of a default length precedes every first batch, so it reads this many times fewer rows.
_SMALLER_SAMPLE = 16
# That check tokenises an example only some way past this.
_LONGEST_MEASURED = 2**16
# The share of a dataset's loss tokens that a default length may lose.
_MOST_LOST = 0.05
_SAMPLED_PIECES = 1024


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
            for table in _sample(split, len(splits), _LEAST_ROWS_OF_A_TASK, enough):
                whole = split.cut(table, {})
                for side in enough:
                    here = int(list_lengths(whole[split.format.sides[side]]).max(initial=0))
                    longest[side] = max(longest[side], here)
                if all(longest[side] >= enough[side] for side in enough):
                    return longest
            advance(1)
    return longest


def check_pieces(split: LazySplit, limits: Mapping[str, int]) -> None:
    """Refuses lengths at which a sampled piece of plain text would be cut or skipped."""
    if not (limits and (length := split.task.dataset.source.piece_length)):
        return
    turns = range(min(len(split), _SAMPLED_PIECES))
    table = split.of_rows(split.kept.rows(sample_rows(split, turns, derive_key("pieces")))).table
    sizes = {side: list_lengths(table[side]) for side in ("inputs", "targets")}
    sizes["tokens"] = sizes["inputs"] + sizes["targets"]
    fill = np.max([sizes[side] / limit for side, limit in limits.items()], axis=0)
    if count := np.count_nonzero(fill > 1):
        raise ExperimentError(
            f"{split.task.name}: {count} of {len(fill)} sampled pieces of text do not fit the "
            f"lengths {dict(limits)}. Raise those, or set piece_length = "
            f"{int(0.9 * length / fill.max())} for the dataset ({split.task.dataset.place})."
        )


def refuse_lossy_default(splits: Sequence[LazySplit], length: int, keyword: str) -> None:
    """Raises if a decoder-only model's default `length` would lose too much of some dataset.

    `keyword` is the option that sets another.
    """
    by_dataset = defaultdict[str, list[LazySplit]](list)
    for split in splits:
        by_dataset[split.task.dataset.label].append(split)
    for label, own in by_dataset.items():
        totals, longest = np.zeros(2), 0
        for split in own:
            for table in _sample(
                split, len(own) * _SMALLER_SAMPLE, 4, {"tokens": _LONGEST_MEASURED}
            ):
                whole, cut = split.cut(table, {}), split.cut(table, {"tokens": length})
                totals += [split.format.loss_tokens(each).sum() for each in (whole, cut)]
                longest = max(longest, int(list_lengths(whole["input_ids"]).max(initial=0)))
        if (lost := 1 - totals[1] / totals[0] if totals[0] else 0) > _MOST_LOST:
            enough = length_for(longest, least=length, most=2**31)
            wanted, accepted = (
                {"tokens": n} if keyword == "lengths" else n for n in (enough, length)
            )
            raise ModelError(
                f"The default length of {length:,} tokens would lose {lost:.0%} of the "
                f"loss tokens of {label}, going by a sample. {option(keyword, wanted)} holds them, "
                f"if the model reads so many. Or accept the loss with {option(keyword, accepted)}."
            )


def _sample(
    split: LazySplit, splits: int, least: int, limits: Mapping[str, int]
) -> Iterator[pa.Table]:
    """Uncut examples, which may end early beyond the limits. `splits` share the sample's size."""
    share = min(_SAMPLED_ROWS, _SAMPLED_BYTES // split.example_bytes) // splits
    size, key = len(split), derive_key("lengths", split.task.name)
    columns = tuple(split.format.uncut_columns([split.format.sides[side] for side in limits]))
    for turns in split.growing_batches(range(min(size, max(least, share)))):
        waiting = [sample_rows(split, turns, key)]
        while waiting:
            indices = waiting.pop()
            try:
                yield all_parts(split, take_all([Request(split, indices, columns)], limits)[0])
            # Whoever reads the examples reports the rows that fail.
            except (TemplateError, SourceError):
                waiting += np.array_split(indices, 2) if len(indices) > 1 else []
