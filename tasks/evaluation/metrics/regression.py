"""Metrics that read a prediction as a number."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .measurement import (
    Attempts,
    Measurement,
    UnsuitableMetricError,
    means,
    ratio,
    totals,
    weighted,
)

# Small enough that a sum of squares does not overflow.
_LARGEST = 1e100


def pearson_correlation(attempts: Attempts) -> Measurement:
    return _correlation("pearson_corrcoef", _pearson, attempts)


def spearman_correlation(attempts: Attempts) -> Measurement:
    return _correlation("spearman_corrcoef", _spearman, attempts)


def mean_squared_error(attempts: Attempts) -> Measurement:
    actual, predicted, unparsable = _numbers(attempts)
    if unparsable and len(set(actual)) == 1:
        # With constant targets, there is no range from which to pick a wrong value.
        return Measurement({}, unparsable=unparsable)
    errors = [(right - guess) ** 2 for right, guess in zip(actual, predicted, strict=True)]
    return means({"mean_squared_error": errors}, unparsable, scale=1)


def _correlation(key: str, correlate: Callable[..., np.ndarray], attempts: Attempts) -> Measurement:
    actual, predicted, unparsable = _numbers(attempts)
    resampler = partial(correlate, np.array(actual), np.array(predicted))
    return weighted({key: resampler}, len(actual), unparsable)


def _pearson(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = ratio(weights, weights.sum(axis=1, keepdims=True))
    # Subtract a value that is in the resample, so that a constant gets a variance of exactly 0.
    held = np.arange(len(weights)), weights.argmax(axis=1)
    x, y = (v - np.broadcast_to(v, weights.shape)[held][:, None] for v in (first, second))
    x, y = (v - (shares * v).sum(axis=1, keepdims=True) for v in (x, y))
    covariance, of_x, of_y = ((shares * a * b).sum(axis=1) for a, b in ((x, y), (x, x), (y, y)))
    return ratio(100 * covariance, np.sqrt(of_x) * np.sqrt(of_y), 0)


def _spearman(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _pearson(_ranks(first, weights), _ranks(second, weights), weights)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    distinct, places = np.unique(values, return_inverse=True)
    counts = totals(places, len(distinct), weights)
    return np.asarray(counts.cumsum(axis=1) - counts / 2)[:, places]


def _numbers(attempts: Attempts) -> tuple[list[float], list[float], frozenset[int]]:
    """Targets, predictions, and the positions of the predictions that are not numbers."""
    read = _reader(attempts.classes)
    actual = []
    for truth in attempts.truths:
        if (number := read(truth.references[0])) is None:
            kind = "an answer choice" if attempts.classes else "a number"
            raise UnsuitableMetricError(
                f"the target {truth.references[0][:80]!r} is not {kind}. "
                "Correct the target, or name another metric."
            )
        actual.append(number)
    low, high = min(actual), max(actual)
    guesses = list(map(read, attempts.predictions))
    # Leaving a prediction out would reward a model for garbling the hard examples, so it
    # counts as the end of the targets' range that is farthest from right.
    predicted = [
        (low if right - low > high - right else high) if guess is None else guess
        for right, guess in zip(actual, guesses, strict=True)
    ]
    return actual, predicted, frozenset(i for i, guess in enumerate(guesses) if guess is None)


def _reader(classes: tuple[str, ...]) -> Callable[[str], float | None]:
    if not classes:
        return _parse
    values = {choice: _parse(choice) for choice in classes}
    if None in values.values():
        # Words, or rows of stars, are a scale in the order given.
        values = {choice: float(classes.index(choice)) for choice in classes}
    return values.get


def _parse(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if abs(number) < _LARGEST else None  # NaN fails the comparison too.
