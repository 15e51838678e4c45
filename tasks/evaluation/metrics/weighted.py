"""Metrics of many resamples at once.

`weights` has shape (resamples, examples), and says how often each resample drew each example. Each
function gives the metric's value for the examples repeated that often.
"""

from collections.abc import Callable, Sequence

import numpy as np

Resampler = Callable[[np.ndarray], np.ndarray]
Labels = Sequence[int] | np.ndarray


def ratio(top: np.ndarray, bottom: np.ndarray, undefined: float = np.nan) -> np.ndarray:
    result = np.full(np.shape(top), undefined, float)
    np.divide(top, bottom, out=result, where=bottom > 0)
    return result


def ratio_of_sums(top: np.ndarray, bottom: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return ratio(weights @ top, weights @ bottom)


def binary_f1(actual: Labels, predicted: Labels, positive: int, weights: np.ndarray) -> np.ndarray:
    hits, members, predictions = (x[:, positive] for x in _confusion(actual, predicted, 2, weights))
    return ratio(200 * hits, members + predictions, 0)


def macro_f1(actual: Labels, predicted: Labels, classes: int, weights: np.ndarray) -> np.ndarray:
    hits, members, predictions = (
        x[:, :classes] for x in _confusion(actual, predicted, classes, weights)
    )
    seen = np.count_nonzero(members + predictions, axis=1)
    return ratio(ratio(200 * hits, members + predictions, 0).sum(axis=1), seen, 0)


def matthews(actual: Labels, predicted: Labels, classes: int, weights: np.ndarray) -> np.ndarray:
    hits, members, predictions = _confusion(actual, predicted, classes, weights)
    total = members.sum(axis=1)
    covariance = hits.sum(axis=1) * total - (members * predictions).sum(axis=1)
    spreads = (total**2 - (members**2).sum(axis=1)) * (total**2 - (predictions**2).sum(axis=1))
    return ratio(100 * covariance, np.sqrt(spreads), 0)


def area(
    kind: int, classes: Sequence[tuple[np.ndarray, np.ndarray]], weights: np.ndarray
) -> np.ndarray:
    """The area under the ROC (`kind` 0) or precision-recall (1) curve, from hard predictions.

    `classes` says for each class which examples belong to it, and which were predicted to.
    """
    total = weights.sum(axis=1, keepdims=True)
    belongs, predicted = np.transpose(classes, (1, 2, 0))
    hits, members, predictions = (weights @ x for x in (belongs & predicted, belongs, predicted))
    recall = ratio(hits, members)
    if kind == 0:
        areas = (1 + recall - ratio(predictions - hits, total - members)) / 2
    else:
        areas = recall * ratio(hits, predictions, 0) + (1 - recall) * ratio(members, total)
    known = (members > 0) & (members < total)
    return ratio(100 * np.where(known, areas, 0).sum(axis=1), known.sum(axis=1))


def pearson(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = ratio(weights, weights.sum(axis=1, keepdims=True))
    # Subtract a value that is in the resample, so that a constant gets a variance of exactly 0.
    held = np.arange(len(weights)), weights.argmax(axis=1)
    x, y = (v - np.broadcast_to(v, weights.shape)[held][:, None] for v in (first, second))
    x, y = (v - (shares * v).sum(axis=1, keepdims=True) for v in (x, y))
    covariance, of_x, of_y = ((shares * a * b).sum(axis=1) for a, b in ((x, y), (x, x), (y, y)))
    return ratio(100 * covariance, np.sqrt(of_x) * np.sqrt(of_y), 0)


def spearman(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return pearson(_ranks(first, weights), _ranks(second, weights), weights)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    distinct, places = np.unique(values, return_inverse=True)
    counts = _totals(places, len(distinct), weights)
    return np.asarray(counts.cumsum(axis=1) - counts / 2)[:, places]


def _confusion(
    actual: Labels, predicted: Labels, classes: int, weights: np.ndarray
) -> list[np.ndarray]:
    """For each class: its true positives, its examples, and its predictions.

    Two extra classes follow: the label `classes` for "no choice is right", and -1 for "unparsable".
    """
    size = classes + 2
    right, guessed = np.mod(actual, size), np.mod(predicted, size)
    hit = np.where(right == guessed, right, size)
    return [_totals(x, size + 1, weights)[:, :size] for x in (hit, right, guessed)]


def _totals(labels: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    from scipy.sparse import csr_array  # type: ignore[import-untyped]

    size = len(labels)
    members = csr_array((np.ones(size), (labels, np.arange(size))), shape=(count, size))
    return np.asarray(members @ weights.T).T
