"""Which rows of a split give an example. The stream's order depends on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..errors import SourceError, TemplateError
from .text import read_batch

if TYPE_CHECKING:
    from .lazy import LazySplit


@dataclass(frozen=True)
class KeptRows:
    """A row on which the template fails counts as kept: it fails when its example is read."""

    row_count: int
    # Ascending.
    dropped: np.ndarray
    # The first row that is known to fail.
    failing: int | None = None

    def __len__(self) -> int:
        return self.row_count - len(self.dropped)

    def rows(self, indices: np.ndarray) -> np.ndarray:
        """The rows of the examples at `indices`."""
        return np.asarray(indices + np.searchsorted(self._kept_before, indices, side="right"))

    def before(self, rows: np.ndarray) -> np.ndarray:
        """How many examples come before each of `rows`."""
        return np.asarray(rows - np.searchsorted(self.dropped, rows))

    @cached_property
    def _kept_before(self) -> np.ndarray:
        return self.dropped - np.arange(len(self.dropped))


def find_kept_rows(splits: Sequence[LazySplit]) -> list[KeptRows]:
    """For splits that all have the same rows."""
    return [_scan(split)[0] for split in splits]


def count_choices(split: LazySplit) -> np.ndarray:
    """For each kept row."""
    if fixed := split.task.prompt.fixed_choices:
        return np.full(len(split), len(fixed))
    return _scan(split)[1]


def _scan(split: LazySplit) -> tuple[KeptRows, np.ndarray]:
    maker, dropped, counts, failing = split.maker, [], [], None
    for number in range(len(split.rows)):
        try:
            rendered = maker.render(read_batch(split.rows, [number], maker.renderer.names))
        except (TemplateError, SourceError):
            failing = number if failing is None else failing
            counts.append(1)
            continue
        counts += map(len, rendered.choices)
        dropped += [] if rendered.rows else [number]
    return KeptRows(len(split.rows), np.array(dropped, np.int64), failing), np.array(counts)
