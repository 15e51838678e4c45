"""Predicts a loss from a mixture's shares, and finds the shares with the lowest prediction.

The law is `c - b * log(sum(a[i] * share[i] ** g) + e)`. The sum is the amount of useful data: each
dataset adds to it at its own rate, with diminishing returns. Fitting a model to small runs follows
RegMix (Liu et al., 2024).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from ..system.errors import UsageError
from ..system.progress import progress
from .rates import divide

MIN_RUNS = 8
# How strongly each log(a), and then logit(g), log(e) and log(b), is pulled to its usual value.
_SHRINKAGE = (0.02, 0.1)
_USUAL = (0.0, -2.0, 0.0)
_FOLDS = 8
_RESAMPLES = 100


@dataclass(frozen=True, eq=False)
class MixingLaw:
    datasets: tuple[Any, ...]
    # log(a) of each dataset, logit(g), log(e), log(b) and c, for the standardised loss.
    parameters: np.ndarray
    mean: float
    deviation: float

    def predict(self, shares: Any) -> np.ndarray:
        """The loss of each row of a table like the one that was fitted."""
        return self._at(_matrix(shares, self.datasets)[1])

    def _at(self, shares: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean + self.deviation * _law(self.parameters, shares)[0])


@dataclass(frozen=True)
class Optimum:
    shares: np.ndarray
    # The fall in the mean loss, with a 95% interval.
    gain: float
    interval: tuple[float, float]
    rank_correlation: float


def fit_mixing_law(shares: Any, losses: Any) -> MixingLaw:
    """Fits a law that predicts a loss from a mixture's shares.

    Args:
        shares: A row for each run and a column for each dataset: a DataFrame, an array, a list of
            dicts or a dict of columns. Each row is normalised.
        losses: Each run's loss.
    """
    datasets, matrix = _matrix(shares)
    values = np.asarray(losses, dtype=float)
    if values.shape != matrix.shape[:1] or len(values) < MIN_RUNS or not np.isfinite(values).all():
        raise UsageError(
            f"A fit needs {MIN_RUNS} runs or more, each with one finite loss. There are "
            f"{len(matrix):,} rows of shares, and {np.isfinite(values).sum():,} such losses."
        )
    return _fit(datasets, matrix, values)


def spread_around(shares: np.ndarray, most: np.ndarray, runs: int, seed: int) -> np.ndarray:
    """The first row is `shares`. In the others each is scaled by a log-normal factor, up to `most`.

    The factors form a Latin hypercube, so even a few runs try every dataset high and low.
    """
    quantiles = stats.qmc.LatinHypercube(len(shares), seed=seed).random(runs - 1)
    rows = np.vstack([shares, shares * np.exp(stats.norm.ppf(quantiles))])
    limits = dict(enumerate(most))
    capped = (divide(1, {n: x for n, x in enumerate(row) if x}, limits) for row in rows)
    return np.array([[parts.get(n, 0) for n in limits] for parts in capped])


def rounded(shares: np.ndarray) -> list[float]:
    return [float(f"{share:.3g}") if share > 1e-9 else 0.0 for share in shares]


def find_optimum(shares: Any, losses: np.ndarray, base: np.ndarray, most: np.ndarray) -> Optimum:
    """The shares, up to `most`, that lower the mean of the columns of `losses` most from `base`.

    The best of many predictions is too good. So the whole search is repeated on losses that are
    simulated from the fit, and its errors there correct the gain and give the interval.
    """
    laws, (names, runs) = [fit_mixing_law(shares, each) for each in losses.T], _matrix(shares)
    # The law is not trusted beyond the shares that were tried.
    upper = np.minimum(np.maximum(runs.max(axis=0), base), most)
    bounds = optimize.Bounds(np.minimum(runs.min(axis=0), base).clip(max=upper), upper)

    def gain(laws: Sequence[MixingLaw], at: np.ndarray) -> float:
        return float(np.mean([np.subtract(*law._at(np.stack([base, at]))) for law in laws]))

    def best(laws: Sequence[MixingLaw]) -> np.ndarray:
        scale = float(np.mean([law.deviation for law in laws]))
        whole = optimize.LinearConstraint(np.ones_like(base), 1, 1)
        found = optimize.minimize(
            lambda at: -gain(laws, at) / scale, base, bounds=bounds, constraints=whole
        )
        return np.asarray(found.x)

    held_out, folds = np.empty_like(losses), np.arange(len(runs)) % _FOLDS
    for fold in range(_FOLDS):
        refitted = (_fit(names, runs[folds != fold], each) for each in losses[folds != fold].T)
        held_out[folds == fold] = np.column_stack(
            [law._at(runs[folds == fold]) for law in refitted]
        )
    fitted, errors = np.column_stack([law._at(runs) for law in laws]), []
    random = np.random.default_rng(0)
    with progress("Estimating the interval", _RESAMPLES) as advance:
        for _ in range(_RESAMPLES):
            simulated = fitted + random.choice(losses - held_out, len(runs))
            again = [_fit(names, runs, each) for each in simulated.T]
            errors.append(gain(again, found := best(again)) - gain(laws, found))
            advance(1)
    found = best(laws)
    high, middle, low = (gain(laws, found) - np.quantile(errors, [0.025, 0.5, 0.975])).tolist()
    correlation = stats.spearmanr(held_out.mean(axis=1), losses.mean(axis=1)).statistic
    return Optimum(found, middle, (low, high), float(correlation))


def _matrix(
    shares: Any, datasets: Sequence[Any] | None = None
) -> tuple[tuple[Any, ...], np.ndarray]:
    """The names of a table's columns, and its rows normalised. A name that a row lacks is 0."""
    import pandas

    is_row = isinstance(shares, Mapping) and np.isscalar(next(iter(shares.values()), 0))
    shares = [shares] if is_row else getattr(shares, "to_pydict", lambda: shares)()
    table = pandas.DataFrame(shares)
    if datasets is not None and not isinstance(table.columns, pandas.RangeIndex):
        if unknown := set(table.columns) - set(datasets):
            raise UsageError(f"The law was not fitted on {min(unknown)!r}. Leave it out.")
        table = table.reindex(columns=list(datasets))
    matrix = table.fillna(0).to_numpy(dtype=float)
    totals = matrix.sum(axis=1, keepdims=True)
    if (
        (matrix < 0).any()
        or not (totals > 0).all()
        or matrix.shape[1] != len(datasets or table.columns)
    ):
        raise UsageError("Give each run a share of 0 or more for each dataset, and not all 0.")
    return tuple(table.columns), matrix / totals


def _fit(datasets: tuple[Any, ...], shares: np.ndarray, losses: np.ndarray) -> MixingLaw:
    mean, deviation, count = float(losses.mean()), float(losses.std()) or 1.0, shares.shape[1]
    usual = np.array([*[0.0] * count, *_USUAL, 0.0])
    pull = np.diag(np.repeat([*_SHRINKAGE, 0.0], [count, len(_USUAL), 1]))
    found = optimize.least_squares(
        lambda x: np.append(_law(x, shares)[0] - (losses - mean) / deviation, pull @ (x - usual)),
        usual,
        lambda x: np.vstack([_law(x, shares)[1], pull]),
        method="lm",
        ftol=1e-5,
    )
    return MixingLaw(datasets, found.x, mean, deviation)


def _law(parameters: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The standardised losses, and their derivatives by the parameters."""
    a, g, (e, b) = np.exp(parameters[:-4]), special.expit(parameters[-4]), np.exp(parameters[-3:-1])
    powers = shares.clip(0) ** g
    useful = powers @ a + e
    by_g = special.xlogy(powers, shares.clip(0)) @ a * g * (1 - g)
    inner = np.column_stack([powers * a, by_g, np.full_like(useful, e)]) * (-b / useful)[:, None]
    fall = -b * np.log(useful)
    return parameters[-1] + fall, np.column_stack([inner, fall, np.ones_like(fall)])
