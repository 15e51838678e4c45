"""The twin of a task, for rank classification: one example for each answer choice."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..prompts.prompt import NO_LABEL
from .arrays import flat_values
from .split import Split

TWIN_COLUMNS = (
    *("row", "idx", "inputs_pretokenized", "inputs", "targets_pretokenized", "targets"),
    *("is_correct", "is_labelled", "weight"),
)
# The text task's column that each twin column is made from, where the names differ.
_MADE_FROM = {
    "idx": "answer_choices",
    "targets_pretokenized": "answer_choices",
    "targets": "choice_ids",
    "is_correct": "gold",
    "is_labelled": "targets_pretokenized",
    "weight": "answer_choices",
}


class TwinSplit:
    def __init__(self, base: Split) -> None:
        self._base = base

    @property
    def example_bytes(self) -> int:
        return self._base.example_bytes

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each of the text task's examples starts in the twin, and then the twin's length."""
        return np.concatenate([[0], np.cumsum(self._base.choice_counts(), dtype=np.int64)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def take(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        distinct, position = np.unique(owners, return_inverse=True)
        needed = dict.fromkeys(["answer_choices", *(_MADE_FROM.get(c, c) for c in columns)])
        examples = self._base.take(distinct, list(needed))
        _, offsets = flat_values(examples["answer_choices"])
        chosen = offsets[position] + indices - self.starts[owners]
        return expand_choices(examples, distinct, columns, chosen)

    def choice_counts(self) -> np.ndarray:
        return np.zeros(len(self), np.int64)


def expand_choices(
    examples: pa.Table,
    numbers: np.ndarray,
    columns: Sequence[str] = TWIN_COLUMNS,
    chosen: np.ndarray | None = None,
) -> pa.Table:
    """An example for each choice, or only for `chosen`: indices into the flattened choices.

    `numbers` are the positions of `examples` in their split.
    """
    choices, offsets = flat_values(examples["answer_choices"])
    chosen = np.arange(len(choices)) if chosen is None else chosen
    owner = np.searchsorted(offsets, chosen, side="right") - 1

    def column(name: str) -> pa.Array:
        source = examples[_MADE_FROM.get(name, name)]
        if name == "idx":
            idx = np.stack([numbers[owner], chosen - offsets[owner]], axis=1).astype(np.int32)
            return pa.FixedSizeListArray.from_arrays(idx.ravel(), 2)
        if name in ("targets_pretokenized", "targets"):
            return flat_values(source)[0].take(chosen)
        if name == "is_correct":
            gold, bounds = flat_values(source)
            right = np.repeat(offsets[:-1], np.diff(bounds)) + gold.to_numpy()
            return pa.array(np.isin(chosen, right))
        if name == "is_labelled":
            # Tells a row without a label, which is not scored, from one without a right choice.
            return pc.not_equal(source, NO_LABEL).take(owner)
        if name == "weight":
            return pa.array(np.ones(len(chosen), np.float32))
        return source.take(owner)

    return pa.Table.from_arrays(list(map(column, columns)), columns)
