"""Metrics that read a prediction as one of the choices."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from . import weighted
from .measurement import Attempts, Measurement, UnsuitableMetricError, means
from .weighted import Resampler

UNKNOWN = -1
_DENIAL = re.compile(r"(no|not|non|false|incorrect|negative|wrong)\b")


def class_number(text: str, classes: Sequence[str]) -> int:
    return classes.index(text) if text in classes else UNKNOWN


def accuracy(attempts: Attempts, key: str = "accuracy") -> Measurement:
    right: list[float] = []
    unparsable = set()
    for position, (truth, prediction) in enumerate(attempts.pairs()):
        picked = class_number(prediction, truth.choices)
        # Choices built from the row may omit the right answer, which the model can still generate.
        is_answer = not attempts.classes and prediction in truth.references
        right.append(is_answer or picked in truth.gold)
        if truth.choices and picked == UNKNOWN and not is_answer:
            unparsable.add(position)
    return means({key: right}, frozenset(unparsable))


def binary_f1(attempts: Attempts) -> Measurement:
    from sklearn.metrics import f1_score  # type: ignore[import-untyped]

    if len(attempts.classes) != 2:
        raise UnsuitableMetricError(
            f"it needs two answer choices, not {len(attempts.classes)}. Use Macro F1."
        )
    positive = _positive_class(attempts.classes)
    actual, predicted = _labels(attempts)
    value = f1_score(actual, predicted, pos_label=positive, zero_division=0)
    resampler = partial(weighted.binary_f1, actual, predicted, positive)
    return _measured(attempts, {"f1": (100 * value, resampler)})


def macro_f1(attempts: Attempts) -> Measurement:
    from sklearn.metrics import f1_score

    actual, predicted = _labels(attempts)
    # A class that is neither right nor predicted anywhere has no F1 to average.
    seen = sorted({*actual, *predicted} & set(range(len(attempts.classes))))
    value = f1_score(actual, predicted, labels=seen, average="macro") if seen else 0
    key = f"mean_{len(attempts.classes)}class_f1"
    resampler = partial(weighted.macro_f1, actual, predicted, len(attempts.classes))
    return _measured(attempts, {key: (100 * value, resampler)})


def matthews_correlation(attempts: Attempts) -> Measurement:
    from sklearn.metrics import matthews_corrcoef

    actual, predicted = _labels(attempts)
    varies = len(set(actual)) > 1 and len(set(predicted)) > 1
    value = matthews_corrcoef(actual, predicted) if varies else 0
    resampler = partial(weighted.matthews, actual, predicted, len(attempts.classes))
    return _measured(attempts, {"matthews_corrcoef": (100 * value, resampler)})


def area_under_curve(attempts: Attempts) -> Measurement:
    """AUC of the positive class. With more than two classes, the one-against-rest mean."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    actual, predicted = _labels(attempts)
    classes = attempts.classes
    areas, members = [], []
    for number in [_positive_class(classes)] if len(classes) == 2 else range(len(classes)):
        belongs = [label == number for label in actual]
        if len(set(belongs)) == 2:
            predicted_in = [
                not is_member if label == UNKNOWN else label == number
                for is_member, label in zip(belongs, predicted, strict=True)
            ]
            areas.append(
                (
                    roc_auc_score(belongs, predicted_in),
                    average_precision_score(belongs, predicted_in),
                )
            )
            members.append((np.array(belongs), np.array(predicted_in)))
    if not areas:
        return _measured(attempts, {})
    roc, precision = (100 * sum(column) / len(column) for column in zip(*areas, strict=True))
    of_roc, of_precision = (partial(weighted.area, kind, members) for kind in (0, 1))
    return _measured(attempts, {"auc-roc": (roc, of_roc), "auc-pr": (precision, of_precision)})


def multirc(attempts: Attempts) -> Measurement:
    """F1 over all candidate answers, and the share of questions with every candidate right."""
    f1 = binary_f1(attempts)
    parts = {"f1a": (f1.values["f1"], f1.resamplers["f1"])}
    if all(truth.group is not None for truth in attempts.truths):
        actual, predicted = _labels(attempts)
        groups = attempts.groups()
        solved = [float(all(actual[i] == predicted[i] for i in group)) for group in groups]
        resampler = means({"em": solved}, groups=groups).resamplers["em"]
        parts["em"] = 100 * sum(solved) / len(solved), resampler
    return _measured(attempts, parts)


def _measured(attempts: Attempts, parts: dict[str, tuple[float, Resampler]]) -> Measurement:
    return Measurement(
        {key: value for key, (value, _) in parts.items()},
        unparsable=_unparsable(attempts),
        resamplers={key: resampler for key, (_, resampler) in parts.items()},
    )


def _labels(attempts: Attempts) -> tuple[np.ndarray, np.ndarray]:
    """The right and the predicted class of each example. They differ where either is unknown."""
    count = len(attempts.classes)
    actual, predicted = [], []
    for truth, prediction in attempts.pairs():
        picked = class_number(prediction, attempts.classes)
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


def _unparsable(attempts: Attempts) -> frozenset[int]:
    return frozenset(
        position
        for position, prediction in enumerate(attempts.predictions)
        if prediction not in attempts.classes
    )


def _positive_class(classes: Sequence[str]) -> int:
    """The second of two choices, unless that is the one which says no."""
    first, second = (choice.lower() for choice in classes)
    negates = second in (f"un{first}", f"in{first}", f"non{first}", f"dis{first}")
    return 0 if negates or (_DENIAL.match(second) and not _DENIAL.match(first)) else 1
