"""Metrics that read a prediction as a number."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .measurement import Attempts, Measurement, UnsuitableMetricError, mean, weighted

# Small enough that a sum of squares does not overflow.
_LARGEST = 1e100


def pearson_correlation(attempts: Attempts) -> Measurement:
    return _correlation("pearson_corrcoef", np.asarray, attempts)


def spearman_correlation(attempts: Attempts) -> Measurement:
    from scipy.stats import rankdata

    return _correlation("spearman_corrcoef", rankdata, attempts)


def mean_squared_error(attempts: Attempts) -> Measurement:
    actual, predicted = _numbers(attempts)
    if not np.ptp(actual) and None in map(_reader(attempts.classes), attempts.predictions):
        # With constant targets, there is no range from which to pick a wrong value.
        return {}
    return {"mean_squared_error": mean((actual - predicted) ** 2, scale=1)}


def _correlation(key: str, transform: Callable[..., np.ndarray], attempts: Attempts) -> Measurement:
    numbers = _numbers(attempts)

    def correlate(weights: np.ndarray) -> float:
        drawn = numbers.repeat(weights.astype(int), axis=1)
        if not drawn.size or np.ptp(drawn, axis=1).min() < 1 / _LARGEST:
            return 0.0
        return float(100 * np.corrcoef(transform(drawn[0]), transform(drawn[1]))[0, 1])

    return weighted(attempts, {key: partial(np.apply_along_axis, correlate, 1)})


def _numbers(attempts: Attempts) -> np.ndarray:
    """A row of the targets, and one of the predictions."""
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
    attempts.unparsable.update(at for at, guess in enumerate(guesses) if guess is None)
    return np.array([actual, predicted])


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
