"""The index of lengths: each example's tokens and loss tokens, without making it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..examples.lazy import LazySplit
from ..examples.parts import with_parts
from ..examples.planner import OpenedSplits, TaskSplit
from ..system.jobs import LocalRunner
from .contents import LOSS_TOKENS, Contents, LengthsOnly
from .filling import fill_store
from .stored_split import StoredSplit, find_stored


@dataclass(frozen=True)
class LengthIndex:
    """Its arrays have a value for each example of the split, and are read when asked for."""

    stored: StoredSplit
    contents: Contents

    @property
    def rows(self) -> np.ndarray:
        return self._read(["row"])[:, 0]

    @property
    def tokens(self) -> np.ndarray:
        return np.asarray(self.sizes().sum(axis=1))

    @property
    def loss_tokens(self) -> np.ndarray:
        return self._read([LOSS_TOKENS])[:, 0]

    def sizes(self, indices: np.ndarray | None = None) -> np.ndarray:
        """The length of each side of the examples at `indices`, or of all."""
        lazy = self.contents.lazy
        sizes = self._read([f"n_{side}" for side in lazy.format.sides], indices)
        if lazy.task.input_eos and not isinstance(self.contents, LengthsOnly):
            sizes += [side == "inputs" for side in lazy.format.sides]
        return sizes

    def _read(self, columns: list[str], indices: np.ndarray | None = None) -> np.ndarray:
        table = self.stored.take(
            np.arange(len(self.stored)) if indices is None else indices, columns
        )
        return np.stack([column.to_numpy() for column in table.columns], axis=1, dtype=np.int64)


def find_lengths(lazy: LazySplit, limits: Mapping[str, int]) -> LengthIndex | None:
    """The lengths after cutting to `limits`, if the store has them."""
    [contents] = lengths_only_at(limits)(lazy)
    stored = find_stored(lazy, LengthsOnly, contents.limits)
    # Stored examples have their uncut lengths, but only those of each row's last part.
    if stored is None and not limits and with_parts(lazy, lazy) is lazy:
        stored, contents = find_stored(lazy), Contents(lazy)
        if stored is not None and with_parts(stored, lazy) is not stored:
            return None  # Stored examples lack the earlier parts of their rows.
    return None if stored is None else LengthIndex(stored, contents)


def measure_lengths(splits: Sequence[LazySplit], limits: Mapping[str, int]) -> list[LengthIndex]:
    """As `find_lengths`, but what the store lacks is measured in one pass, and kept there."""
    found = {lazy: index for lazy in splits if (index := find_lengths(lazy, limits))}
    if missing := [TaskSplit(lazy.task, lazy) for lazy in splits if lazy not in found]:
        contents = lengths_only_at(limits)
        filled, failures = fill_store(missing, contents, LocalRunner())
        OpenedSplits(failures=failures).raise_failures()
        found |= {x.split.lazy: LengthIndex(x.stored, *contents(x.split.lazy)) for x in filled}
    return [found[lazy] for lazy in splits]


def lengths_only_at(limits: Mapping[str, int]) -> Callable[[LazySplit], list[Contents]]:
    return lambda lazy: [LengthsOnly(lazy, tuple(limits.items()))]
