"""Metrics that read a prediction as a number."""

from collections.abc import Callable
from functools import partial

import numpy as np

from . import weighted
from .measurement import Attempts, Measurement, UnsuitableMetricError, means

# Small enough that a sum of squares does not overflow.
_LARGEST = 1e100


def pearson_correlation(attempts: Attempts) -> Measurement:
    from scipy.stats import pearsonr  # type: ignore[import-untyped]

    return _correlation("pearson_corrcoef", pearsonr, weighted.pearson, attempts)


def spearman_correlation(attempts: Attempts) -> Measurement:
    from scipy.stats import spearmanr

    return _correlation("spearman_corrcoef", spearmanr, weighted.spearman, attempts)


def mean_squared_error(attempts: Attempts) -> Measurement:
    actual, predicted, unparsable = _numbers(attempts)
    if unparsable and len(set(actual)) == 1:
        # With constant targets, there is no range from which to pick a wrong value.
        return Measurement({}, unparsable=unparsable)
    errors = [(right - guess) ** 2 for right, guess in zip(actual, predicted, strict=True)]
    return means({"mean_squared_error": errors}, unparsable, scale=1)


def _correlation(
    key: str,
    correlate: Callable[..., tuple[float, float]],
    with_weights: Callable[..., np.ndarray],
    attempts: Attempts,
) -> Measurement:
    actual, predicted, unparsable = _numbers(attempts)
    varies = len(set(actual)) > 1 and len(set(predicted)) > 1
    value = correlate(actual, predicted)[0] if varies else 0
    resampler = partial(with_weights, np.array(actual), np.array(predicted))
    return Measurement({key: 100 * value}, unparsable=unparsable, resamplers={key: resampler})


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
