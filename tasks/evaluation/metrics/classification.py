"""Metrics that read a prediction as one of the choices."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from .measurement import (
    Attempts,
    Measurement,
    Resampler,
    UnsuitableMetricError,
    mean,
    ratio,
    weighted,
)

UNKNOWN = -1
_DENIAL = re.compile(r"(no|not|non|false|incorrect|negative|wrong)\b")


def class_number(text: str, classes: Sequence[str]) -> int:
    return classes.index(text) if text in classes else UNKNOWN


def accuracy(attempts: Attempts, key: str = "accuracy") -> Measurement:
    right: list[float] = []
    for position, (truth, prediction) in enumerate(attempts.pairs()):
        picked = class_number(prediction, truth.choices)
        # Choices built from the row may omit the right answer, which the model can still generate.
        is_answer = not attempts.classes and prediction in truth.references
        right.append(is_answer or picked in truth.gold)
        if truth.choices and picked == UNKNOWN and not is_answer:
            attempts.unparsable.add(position)
    return {key: mean(right)}


def binary_f1(attempts: Attempts) -> Measurement:
    return weighted(attempts, {"f1": _binary_f1(attempts)})


def macro_f1(attempts: Attempts) -> Measurement:
    count, confusion = len(attempts.classes), _confusion(attempts)

    def mean_f1(weights: np.ndarray) -> np.ndarray:
        hits, members, predictions = confusion(weights)[:, :, :count]
        # A class that is neither right nor predicted anywhere has no F1 to average.
        seen = np.count_nonzero(members + predictions, axis=1)
        return ratio(ratio(200 * hits, members + predictions, 0).sum(axis=1), seen, 0)

    return weighted(attempts, {f"mean_{count}class_f1": mean_f1})


def matthews_correlation(attempts: Attempts) -> Measurement:
    confusion = _confusion(attempts)

    def correlation(weights: np.ndarray) -> np.ndarray:
        hits, members, predictions = confusion(weights)
        total = members.sum(axis=1)
        covariance = hits.sum(axis=1) * total - (members * predictions).sum(axis=1)
        spreads = (total**2 - (members**2).sum(axis=1)) * (total**2 - (predictions**2).sum(axis=1))
        return ratio(100 * covariance, np.sqrt(spreads), 0)

    return weighted(attempts, {"matthews_corrcoef": correlation})


def area_under_curve(attempts: Attempts) -> Measurement:
    """AUC of the positive class. With more than two classes, the one-against-rest mean."""
    classes, (actual, predicted) = attempts.classes, _labels(attempts)
    scored = [_positive_class(classes)] if len(classes) == 2 else range(len(classes))
    belongs = actual[:, None] == scored
    placed = np.where(predicted[:, None] == UNKNOWN, ~belongs, predicted[:, None] == scored)

    def area(of_roc: bool, weights: np.ndarray) -> np.ndarray:
        total = weights.sum(axis=1, keepdims=True)
        hits, members, predictions = (weights @ x for x in (belongs & placed, belongs, placed))
        recall = ratio(hits, members)
        if of_roc:
            areas = (1 + recall - ratio(predictions - hits, total - members)) / 2
        else:
            areas = recall * ratio(hits, predictions, 0) + (1 - recall) * ratio(members, total)
        known = (members > 0) & (members < total)
        return ratio(100 * np.where(known, areas, 0).sum(axis=1), known.sum(axis=1))

    return weighted(attempts, {"auc-roc": partial(area, True), "auc-pr": partial(area, False)})


def multirc(attempts: Attempts) -> Measurement:
    """F1 over all candidate answers, and the share of questions with every candidate right."""
    scores = weighted(attempts, {"f1a": _binary_f1(attempts)})
    if all(truth.group is not None for truth in attempts.truths):
        is_right, groups = np.equal(*_labels(attempts)), attempts.groups()
        scores["em"] = mean([float(is_right[group].all()) for group in groups], groups=groups)
    return scores


def _binary_f1(attempts: Attempts) -> Resampler:
    if len(attempts.classes) != 2:
        raise UnsuitableMetricError(
            f"it needs two answer choices, not {len(attempts.classes)}. Use Macro F1."
        )
    positive, confusion = _positive_class(attempts.classes), _confusion(attempts)

    def f1(weights: np.ndarray) -> np.ndarray:
        hits, members, predictions = confusion(weights)[:, :, positive]
        return ratio(200 * hits, members + predictions, 0)

    return f1


def _confusion(attempts: Attempts) -> Resampler:
    """Gives the true positives, the examples and the predictions, by resample and class.

    Two extra classes follow, for "no choice is right" and for "unparsable".
    """
    from scipy.sparse import csr_array

    size = len(attempts.classes) + 2
    right, guessed = np.mod(_labels(attempts), size)
    ones, places = np.ones(len(right)), np.arange(len(right))
    counters = [
        csr_array((counts, (labels, places)), shape=(size, len(right)))
        for labels, counts in ((right, ones * (right == guessed)), (right, ones), (guessed, ones))
    ]
    return lambda weights: np.array([(counter @ weights.T).T for counter in counters])


def _labels(attempts: Attempts) -> tuple[np.ndarray, np.ndarray]:
    """The right and the predicted class of each example. They differ where either is unknown."""
    count = len(attempts.classes)
    actual, predicted = [], []
    for position, (truth, prediction) in enumerate(attempts.pairs()):
        if (picked := class_number(prediction, attempts.classes)) == UNKNOWN:
            attempts.unparsable.add(position)
        if picked in truth.gold:
            right = picked
        elif truth.gold:
            right = min(truth.gold)
        elif count == 2:
            right = int(picked == 0)
        else:
            right = count
        actual.append(right)
        # Count an unparsable prediction as the wrong class, or it could never be a false positive.
        predicted.append(1 - right if count == 2 and picked == UNKNOWN else picked)
    return np.array(actual), np.array(predicted)


def _positive_class(classes: Sequence[str]) -> int:
    """The second of two choices, unless that is the one which says no."""
    first, second = (choice.lower() for choice in classes)
    negates = second in (f"un{first}", f"in{first}", f"non{first}", f"dis{first}")
    return 0 if negates or (_DENIAL.match(second) and not _DENIAL.match(first)) else 1
