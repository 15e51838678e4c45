"""What each metric takes and gives.

A metric is a function of weights, whose shape is (resamples, examples). They say how often each
resample drew each example. A score is that function with every weight 1, and a bootstrap uses many.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..results import Answer
from .truth import Truth
from .words import english_examples

Resampler = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Attempts:
    """Labelled examples, each with one answer."""

    # Their references are final answers.
    truths: Sequence[Truth]
    answers: Sequence[Answer]
    # The final answers, stripped.
    predictions: Sequence[str]
    # The choices that all examples share, if the template fixes them.
    classes: tuple[str, ...]
    # The positions of the answers that cannot be read. Metrics add those that they find.
    unparsable: set[int]

    @cached_property
    def english(self) -> list[bool]:
        """For each example, whether t5's rules for English split it into words."""
        return english_examples(self.truths)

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
class Score:
    value: float
    # Computes the value on resamples, in which a group's examples have equal weights.
    resample: Resampler | None = None
    # The standard error, if the value is a mean.
    error: float | None = None
    # What each example scored, if the value is the plain mean of that.
    terms: np.ndarray | None = None


# One metric's scores, by key.
Measurement = dict[str, Score]


class UnsuitableMetricError(Exception):
    """The examples are not of the kind that a metric scores. The caller names the template."""


def weighted(attempts: Attempts, resamplers: dict[str, Resampler]) -> Measurement:
    """A key whose value is undefined is left out."""
    once = np.ones((1, len(attempts.truths)))
    scores = {key: Score(float(each(once)[0]), each) for key, each in resamplers.items()}
    return {key: score for key, score in scores.items() if math.isfinite(score.value)}


def mean(
    sample: Sequence[float] | np.ndarray,
    scale: float = 100,
    groups: list[list[int]] | None = None,
    sizes: Sequence[int] | None = None,
) -> Score:
    """By default as a percentage.

    The sample has a value for each example or, with `groups`, for each of those. With `sizes`, such
    as numbers of words, its sum is divided by theirs.
    """
    top, count = np.array(sample, float), len(sample)
    bottom = np.ones(count) if sizes is None else np.array(sizes, float)
    total = math.fsum(bottom)
    squares = math.fsum((top - bottom * math.fsum(top) / total) ** 2)
    error = scale * math.sqrt(squares * count / (count - 1)) / total if count > 1 else None
    # A group has the weight of its first example.
    firsts = [group[0] for group in groups] if groups else slice(None)

    def resample(weights: np.ndarray) -> np.ndarray:
        return ratio(weights[:, firsts] @ (scale * top), weights[:, firsts] @ bottom)

    terms = None if groups or sizes else scale * top
    return Score(scale * (math.fsum(top) / total), resample, error, terms)


def ratio(top: np.ndarray, bottom: np.ndarray, undefined: float = np.nan) -> np.ndarray:
    result = np.full(np.shape(top), undefined, float)
    np.divide(top, bottom, out=result, where=bottom > 0)
    return result
