"""Intervals and p-values that cover both the choice of examples and the seeds.

A bootstrap of the examples gives their part of the variance, and the spread of an arm's runs gives
that of its seeds. docs/reference/comparing.md has their measured coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEVEL = 0.95
# When a few runs agree by luck, Satterthwaite's formula gives too many degrees of freedom. So it
# gets their variance times this: for three runs, about its 70% upper confidence bound.
_SEED_MARGIN = 3
_ROUNDING = 1e-12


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
    from scipy.stats import t  # type: ignore[import-untyped]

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


def _seed_variance(arm: Resampled, margin: float) -> float:
    """What the seeds add to the variance of the arm's mean."""
    # Part of the runs' variance comes from the choice of examples. The bootstrap has counted that.
    centred = arm.shifts - arm.shifts.mean(axis=1, keepdims=True)
    counted = centred.var(axis=0, ddof=1).mean()
    return max(float(margin * arm.scores.var(ddof=1) - counted), 0) / len(arm.scores)
