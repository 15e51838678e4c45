"""A paired bootstrap of a dataset's rows: all prompts and runs get the same resamples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...randomness import derive_key
from ..metrics.measurement import Resampler
from .intervals import Resampled

# With this many, a standard error is itself uncertain by 1.6%.
RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 2**21


@dataclass(frozen=True)
class PairedPrompt:
    """One prompt, on the rows that all runs have answered."""

    rows: list[int]
    # Each row's group, if the dataset has groups.
    groups: dict[int, str]
    # Both lists have one entry for each run.
    scores: list[float]
    resamplers: list[Resampler]
    # The score of always picking the choice that is most often right.
    majority: float | None = None


def count_units(prompts: Sequence[PairedPrompt]) -> int:
    """The number of units to resample: each group, and each row that is in no group."""
    return len(set(_units(prompts).values()))


def resample(
    pools: Sequence[Sequence[PairedPrompt]], name: object, resamples: int = RESAMPLES
) -> list[Resampled]:
    """Bootstraps each pool's median over prompts. All pools share a split; `name` is the seed."""
    units = _units([prompt for pool in pools for prompt in pool])
    size = len(set(units.values()))
    columns = [[np.array([units[row] for row in each.rows]) for each in pool] for pool in pools]
    random = np.random.default_rng(derive_key("comparison", name))
    medians: list[list[np.ndarray]] = [[] for _ in pools]
    step = max(_WEIGHTS_AT_ONCE // len(units), 1)
    for start in range(0, resamples, step):
        count = min(step, resamples - start)
        drawn = random.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
        weights = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        weights = weights.astype(float)
        for pool, places, found in zip(pools, columns, medians, strict=True):
            scores = [_scores(p, weights.take(at, 1)) for p, at in zip(pool, places, strict=True)]
            found.append(np.median(scores, axis=0))
    return [_summarise(pool, np.hstack(found)) for pool, found in zip(pools, medians, strict=True)]


def _units(prompts: Sequence[PairedPrompt]) -> dict[int, int]:
    """For each row, the number of the unit that it is drawn with."""
    groups = {row: group for prompt in prompts for row, group in prompt.groups.items()}
    numbers: dict[str | int, int] = {}
    rows = sorted({row for prompt in prompts for row in prompt.rows})
    return {row: numbers.setdefault(groups.get(row, row), len(numbers)) for row in rows}


def _scores(prompt: PairedPrompt, weights: np.ndarray) -> np.ndarray:
    scores = np.array([resampler(weights) for resampler in prompt.resamplers])
    # A resample may hold none of a prompt's rows, or only one class. The score then stays as is.
    known = np.isfinite(scores) & weights.any(axis=1)
    return np.where(known, scores, np.array(prompt.scores)[:, None])


def _summarise(pool: Sequence[PairedPrompt], medians: np.ndarray) -> Resampled:
    scores = np.median([prompt.scores for prompt in pool], axis=0)
    units = count_units(pool)
    # A bootstrap's variance is too small by the factor (n - 1) / n.
    shifts = (medians - scores[:, None]) * math.sqrt(units / (units - 1))
    return Resampled(scores, shifts, units - 1)
