"""The cut of bare ids, for when their text cannot be shortened."""

from typing import NamedTuple

import numpy as np


class Trim(NamedTuple):
    """How many ids stay at the start and at the end."""

    start: int
    end: int
    # An id that stays wherever it is, and counts towards neither number.
    spared: int = -1

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        if self.spared < 0:
            return np.concatenate([ids[: self.start], ids[len(ids) - self.end :]])
        text = np.flatnonzero(ids != self.spared)
        return np.delete(ids, text[self.start : len(text) - self.end])
