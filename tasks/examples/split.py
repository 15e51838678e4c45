"""A split of a task as a sequence of examples with random access."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa


class Split(Protocol):
    """Examples may be made on demand or read from the store. Only the speed differs."""

    @property
    def example_bytes(self) -> int:
        """Roughly what reading one example takes in memory, on average."""

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """The examples at `indices`, in that order."""

    def choice_counts(self) -> np.ndarray:
        """How many answer choices each example has."""
