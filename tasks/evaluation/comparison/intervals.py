"""Intervals and p-values that cover both the choice of examples and the seeds.

A bootstrap of the examples gives their part of the variance, and the spread of an arm's runs gives
that of its seeds. docs/reference/comparing.md has their measured coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...system.randomness import derive_key
from ..metrics.measurement import Resampler

# With this many, a standard error is itself uncertain by 1.6%.
_RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 2**21
LEVEL = 0.95
# When a few runs agree by luck, Satterthwaite's formula gives too many degrees of freedom. So it
# gets their variance times this: for three runs, about its 70% upper confidence bound.
_SEED_MARGIN = 3
_ROUNDING = 1e-12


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


@dataclass(frozen=True)
class Resampled:
    """The scores of runs, on all examples and on resamples that the runs share."""

    # One for each run.
    scores: np.ndarray
    # Shape (runs, resamples): how far each resample moves each run's score.
    shifts: np.ndarray
    # Degrees of freedom: the number of examples, or of groups, minus one.
    freedom: float

    def of_runs(self, runs: slice) -> "Resampled":
        return Resampled(self.scores[runs], self.shifts[runs], self.freedom)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    # Two-sided, against a value of zero.
    p: float


def count_units(prompts: Sequence[PairedPrompt]) -> int:
    """The number of units to resample: each group, and each row that is in no group."""
    return len(set(_units(prompts).values()))


def resample(
    pools: Sequence[Sequence[PairedPrompt]], name: object, resamples: int = _RESAMPLES
) -> list[Resampled]:
    """Bootstraps each pool's median over prompts. All pools share a split and its resamples.

    `name` is the seed.
    """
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


def mean_of(datasets: Sequence[Resampled]) -> Resampled:
    """The mean over datasets for each run, so that a seed's effect on all datasets is kept."""
    freedoms = np.array([dataset.freedom for dataset in datasets])
    return Resampled(
        np.mean([dataset.scores for dataset in datasets], axis=0),
        np.mean([dataset.shifts for dataset in datasets], axis=0),
        # Satterthwaite's formula, assuming that all examples have the same variance.
        (1 / freedoms).sum() ** 2 / (1 / freedoms**3).sum(),
    )


def estimate(arm: Resampled, baseline: Resampled | None = None) -> Estimate:
    """The arm's mean score, minus the baseline's if there is one, with its interval and p-value."""
    from scipy.stats import t

    signed = [(1, arm), (-1, baseline)] if baseline else [(1, arm)]
    value = float(sum(sign * each.scores.mean() for sign, each in signed))
    of_rows = float(np.var(sum(sign * each.shifts.mean(axis=0) for sign, each in signed), ddof=1))
    seeded = [each for _, each in signed if len(each.scores) > 1]
    error = math.sqrt(of_rows + sum(_seed_variance(each, 1) for each in seeded))
    rounding = _ROUNDING * max(np.abs(each.scores).max() for _, each in signed)
    if abs(value) <= rounding:
        value = 0.0
    if error <= rounding:
        # Every example shows the same difference, so this is the sign test.
        return Estimate(value, value, value, 0.5**arm.freedom if value else 1.0)
    parts = [(of_rows, arm.freedom)]
    parts += [(_seed_variance(each, _SEED_MARGIN), len(each.scores) - 1) for each in seeded]
    total = sum(variance for variance, _ in parts)
    freedom = 1 / sum((variance / total) ** 2 / count for variance, count in parts)
    half_width = error * float(t.ppf((1 + LEVEL) / 2, freedom))
    p = 2 * float(t.sf(abs(value) / error, freedom))
    return Estimate(value, value - half_width, value + half_width, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction of p-values, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    steps = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(steps), 1)
    return list(map(float, corrected))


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


def _seed_variance(arm: Resampled, margin: float) -> float:
    """What the seeds add to the variance of the arm's mean."""
    # Part of the runs' variance comes from the choice of examples. The bootstrap has counted that.
    centred = arm.shifts - arm.shifts.mean(axis=1, keepdims=True)
    counted = centred.var(axis=0, ddof=1).mean()
    return max(float(margin * arm.scores.var(ddof=1) - counted), 0) / len(arm.scores)
