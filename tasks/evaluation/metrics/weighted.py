"""Metrics of many resamples at once.

`weights` has a line for each resample, which says how many times it holds each example. Each
function gives what the metric would give for the examples repeated that often.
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
    hits, members, claims = (x[:, positive] for x in _confusion(actual, predicted, 2, weights))
    return ratio(200 * hits, members + claims, 0)


def macro_f1(actual: Labels, predicted: Labels, classes: int, weights: np.ndarray) -> np.ndarray:
    hits, members, claims = (
        x[:, :classes] for x in _confusion(actual, predicted, classes, weights)
    )
    seen = np.count_nonzero(members + claims, axis=1)
    return ratio(ratio(200 * hits, members + claims, 0).sum(axis=1), seen, 0)


def matthews(actual: Labels, predicted: Labels, classes: int, weights: np.ndarray) -> np.ndarray:
    hits, members, claims = _confusion(actual, predicted, classes, weights)
    total = members.sum(axis=1)
    covariance = hits.sum(axis=1) * total - (members * claims).sum(axis=1)
    spreads = (total**2 - (members**2).sum(axis=1)) * (total**2 - (claims**2).sum(axis=1))
    return ratio(100 * covariance, np.sqrt(spreads), 0)


def area(
    kind: int, classes: Sequence[tuple[np.ndarray, np.ndarray]], weights: np.ndarray
) -> np.ndarray:
    """Under the ROC curve (`kind` 0) or that of precision (1), from hard predictions.

    `classes` says for each class which examples belong to it, and which were claimed for it.
    """
    total = weights.sum(axis=1, keepdims=True)
    belongs, claimed = np.transpose(classes, (1, 2, 0))
    hits, members, claims = (weights @ x for x in (belongs & claimed, belongs, claimed))
    recall = ratio(hits, members)
    if kind == 0:
        areas = (1 + recall - ratio(claims - hits, total - members)) / 2
    else:
        areas = recall * ratio(hits, claims, 0) + (1 - recall) * ratio(members, total)
    known = (members > 0) & (members < total)
    return ratio(100 * np.where(known, areas, 0).sum(axis=1), known.sum(axis=1))


def pearson(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = ratio(weights, weights.sum(axis=1, keepdims=True))
    # Measured from a value that the resample holds, a constant has no spread at all.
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
    """Each class's hits, members and predictions.

    Two more follow: the label `classes`, for "none is right", and -1, for "no class".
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
