"""What each metric takes and gives.

A metric is a function of weights, whose shape is (resamples, examples). They say how often each
resample drew each example. A score is that function with every weight 1, and a bootstrap uses many.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np

from .truth import Truth

Resampler = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Attempts:
    """Labelled examples, at least one, with their stripped predictions."""

    truths: Sequence[Truth]
    predictions: Sequence[str]
    # For each example, whether t5's rules for English split it into words.
    english: Sequence[bool]
    # The choices that all examples share, if the template fixes them.
    classes: tuple[str, ...]

    def pairs(self) -> list[tuple[Truth, str]]:
        return list(zip(self.truths, self.predictions, strict=True))

    def texts(self) -> list[tuple[tuple[str, ...], str, bool]]:
        """Each example's references and prediction, and whether it is English."""
        references = (truth.references for truth in self.truths)
        return list(zip(references, self.predictions, self.english, strict=True))

    def groups(self) -> list[list[int]]:
        """The positions of each group's examples. An example without a group stands alone."""
        members: defaultdict[str | int, list[int]] = defaultdict(list)
        for position, truth in enumerate(self.truths):
            members[position if truth.group is None else truth.group].append(position)
        return list(members.values())


@dataclass(frozen=True)
class Measurement:
    values: dict[str, float]
    # Positions of the predictions that the metric could not read.
    unparsable: frozenset[int] = frozenset()
    # By key, a function that computes the value on resamples. A group's examples have equal
    # weights.
    resamplers: dict[str, Resampler] = field(default_factory=dict)
    # The standard errors of the values that are means.
    errors: dict[str, float] = field(default_factory=dict)
    # Of a value that is the plain mean over examples, what each example scored.
    terms: dict[str, np.ndarray] = field(default_factory=dict)

    def renamed(self, keys: Mapping[str, str]) -> "Measurement":
        values, resamplers, errors, terms = (
            {keys[key]: each for key, each in cast(dict[str, Any], part).items()}
            for part in (self.values, self.resamplers, self.errors, self.terms)
        )
        return Measurement(values, self.unparsable, resamplers, errors, terms)


class UnsuitableMetricError(Exception):
    """The examples are not of the kind that a metric scores. The caller names the template."""


def weighted(
    resamplers: dict[str, Resampler], size: int, unparsable: frozenset[int] = frozenset()
) -> Measurement:
    """Of `size` examples. A key whose value is undefined is left out."""
    values = {key: float(each(np.ones((1, size)))[0]) for key, each in resamplers.items()}
    values = {key: value for key, value in values.items() if math.isfinite(value)}
    return Measurement(values, unparsable, {key: resamplers[key] for key in values})


def means(
    samples: Mapping[str, Sequence[float] | np.ndarray],
    unparsable: frozenset[int] = frozenset(),
    scale: float = 100,
    groups: list[list[int]] | None = None,
    sizes: Sequence[int] | None = None,
) -> Measurement:
    """The mean of each sample, by default as a percentage.

    A sample has a value for each example or, with `groups`, for each of those. With `sizes`, such
    as numbers of words, its sum is divided by theirs.
    """
    arrays = {key: np.array(sample, float) for key, sample in samples.items()}
    count = len(next(iter(arrays.values())))
    bottom = np.ones(count) if sizes is None else np.array(sizes, float)
    total = math.fsum(bottom)
    values = {key: scale * (math.fsum(each) / total) for key, each in arrays.items()}
    errors = {}
    for key, each in arrays.items() if count > 1 else ():
        squares = math.fsum((each - bottom * math.fsum(each) / total) ** 2)
        errors[key] = scale * math.sqrt(squares * count / (count - 1)) / total
    # A group has the weight of its first example.
    firsts = [group[0] for group in groups] if groups else slice(None)

    def resample(top: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weights = weights[:, firsts]
        return ratio(weights @ top, weights @ bottom)

    tops = {key: scale * each for key, each in arrays.items()}
    resamplers: dict[str, Resampler] = {key: partial(resample, top) for key, top in tops.items()}
    return Measurement(values, unparsable, resamplers, errors, {} if groups or sizes else tops)


def ratio(top: np.ndarray, bottom: np.ndarray, undefined: float = np.nan) -> np.ndarray:
    result = np.full(np.shape(top), undefined, float)
    np.divide(top, bottom, out=result, where=bottom > 0)
    return result


def totals(labels: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """For each resample, the weight of each of the labels 0 to `count` - 1."""
    from scipy.sparse import csr_array

    size = len(labels)
    members = csr_array((np.ones(size), (labels, np.arange(size))), shape=(count, size))
    return np.asarray(members @ weights.T).T
