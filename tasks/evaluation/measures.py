"""A task's metrics, from one answer to each row or from several: samples, or orders of choices."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .metrics.catalogue import LOWER_IS_BETTER
from .metrics.extraction import is_same
from .metrics.measurement import Attempts, Measurement, Score, mean
from .metrics.scoring import Scoring

# By these an answer is either right or wrong.
_RIGHT_OR_WRONG = ("accuracy", "sequence_accuracy", "em", "exact_match")


def measure(
    scoring: Scoring, repeats: Sequence[Attempts], of_orders: bool
) -> Iterator[Measurement]:
    """One for each metric, made when it is asked for. All repeats have the same rows."""
    if not repeats[1:]:
        yield from scoring.measure(repeats[0])
        return
    is_summarised = False
    for each in zip(*map(scoring.measure, repeats), strict=True):
        keys = [key for key in each[0] if all(key in one for one in each)]
        yield {key: _mean([one[key] for one in each]) for key in keys}
        keys = [key for key in keys if of_orders or key in _RIGHT_OR_WRONG]
        if keys and each[0][keys[0]].terms is not None and not is_summarised:
            is_summarised, terms = True, np.array([one[keys[0]].terms for one in each]).T
            if not of_orders:
                yield _of_samples(scoring.extract, terms > 0, repeats)
            elif keys[0] not in LOWER_IS_BETTER:
                low, high = terms.min(axis=1), terms.max(axis=1)
                spread = {"worst_order": low, "best_order": high, "order_gap": high - low}
                yield {key: mean(sample, scale=1) for key, sample in spread.items()}


def _mean(scores: Sequence[Score]) -> Score:
    """A row's answers are not independent, so errors and resamples go by rows."""
    value = float(np.mean([score.value for score in scores]))
    if terms := [score.terms for score in scores if score.terms is not None]:
        return replace(mean(np.mean(terms, axis=0), scale=1), value=value)
    if resamplers := [score.resample for score in scores if score.resample]:
        return Score(value, lambda weights: np.mean([x(weights) for x in resamplers], axis=0))
    return Score(value)


def _of_samples(rule: str, right: np.ndarray, repeats: Sequence[Attempts]) -> Measurement:
    """`right` has the shape (rows, samples)."""
    count = right.shape[1]
    wrong = (count - right.sum(axis=1)).tolist()
    # Chen et al. (2021): the chance that k of the samples, drawn without replacement, all fail.
    found = {
        f"pass@{k}": [1 - math.comb(each, k) / math.comb(count, k) for each in wrong]
        for k in sorted({count, *(2**power for power in range(count.bit_length()))})
    }
    texts = zip(*(each.predictions for each in repeats), strict=True)
    found[f"maj@{count}"] = [_vote(rule, *row) for row in zip(right, texts, strict=True)]
    return {key: mean(sample) for key, sample in found.items()}


def _vote(rule: str, right: np.ndarray, texts: Sequence[str]) -> float:
    """Whether the commonest answer is right. Answers that tie share the credit."""
    votes = defaultdict[str, list[bool]](list)
    for is_right, text in zip(right, texts, strict=True):
        if text:
            votes[next((x for x in votes if is_same(rule, x, text)), text)].append(is_right)
    most = max(map(len, votes.values()), default=0)
    return float(np.mean([each for each in votes.values() if len(each) == most] or 0))
