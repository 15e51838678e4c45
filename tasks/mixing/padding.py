"""How much padding packed rows of several lengths would have, judging by the first window."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .batches import check_memory
from .order import MixtureOrder
from .sizes import SizeReader
from .window_size import window_size

_FACTORS = (1, 1.125, 1.25, 1.5, 1.75, 2)
# Attention costs more in a longer row, so recommend one only if it saves over this share of
# padding.
_WORTH_SAVING = 0.03
_MULTIPLE = 8


@dataclass(frozen=True)
class Candidate:
    row_lengths: dict[str, int]
    # By side, the share of positions that are padding.
    padding: dict[str, float]

    @property
    def overall(self) -> float:
        shares = list(self.padding.values())
        return float(np.average(shares, weights=list(self.row_lengths.values())))


@dataclass(frozen=True)
class PaddingEstimate:
    # The first has the lengths of one example.
    candidates: list[Candidate]
    recommended: dict[str, int]


def estimate_padding(order: MixtureOrder, lengths: Mapping[str, int]) -> PaddingEstimate:
    """For an endless `order` whose examples are cut to `lengths`."""
    check_memory(1, lengths)
    reader, candidates = SizeReader(order, lengths), []
    for room in dict.fromkeys(_scaled(lengths, factor) for factor in _FACTORS):
        size, sizes, _ = window_size(reader, range(order.length or sys.maxsize), np.array(room))
        shares = 1 - sizes.sum(axis=0) / (size.rows * np.array(room))
        by_side = (dict(zip(lengths, values, strict=True)) for values in (room, shares.tolist()))
        candidates.append(Candidate(*by_side))
    least = min(candidate.overall for candidate in candidates)
    shortest = next(c for c in candidates if c.overall <= least + _WORTH_SAVING)
    return PaddingEstimate(candidates, shortest.row_lengths)


def _scaled(lengths: Mapping[str, int], factor: float) -> tuple[int, ...]:
    multiple = 1 if factor == 1 else _MULTIPLE
    return tuple(multiple * math.ceil(length * factor / multiple) for length in lengths.values())
