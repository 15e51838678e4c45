"""A task's metrics, from one answer to each row or from several: samples, or orders of choices."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .metrics import Truth
from .metrics.catalogue import LOWER_IS_BETTER
from .metrics.extraction import final_truth, is_same, scored_answer
from .metrics.measurement import Measurement, means
from .metrics.scoring import Scoring, measure_rankings
from .results import PER_TOKEN, Answer

# One answer to each of a task's labelled rows.
Repeat = Sequence[tuple[Truth, Answer]]
# By these an answer is either right or wrong.
_RIGHT_OR_WRONG = ("accuracy", "sequence_accuracy", "em", "exact_match")


def measure(scoring: Scoring, repeats: Sequence[Repeat], of_orders: bool) -> Iterator[Measurement]:
    """One for each metric, made when it is asked for. All repeats have the same rows."""
    if not repeats[0]:
        return
    found, texts = zip(*(_measure_repeat(scoring, each) for each in repeats), strict=True)
    is_summarised = False
    for each in zip(*found, strict=True):
        yield _mean(each, len(repeats[0])) if each[1:] else each[0]
        keys = [key for key in each[0].terms if of_orders or key in _RIGHT_OR_WRONG]
        if each[1:] and keys and not is_summarised:
            is_summarised, key = True, keys[0]
            terms = np.array([one.terms[key] for one in each]).T
            if not of_orders:
                yield _of_samples(scoring.extract, terms > 0, list(zip(*texts, strict=True)))
            elif key not in LOWER_IS_BETTER:
                low, high = terms.min(axis=1), terms.max(axis=1)
                spread = {"worst_order": low, "best_order": high, "order_gap": high - low}
                yield means(spread, scale=1)


def _measure_repeat(
    scoring: Scoring, repeat: Repeat
) -> tuple[Iterator[Measurement], list[str | None]]:
    """Also gives the final answers."""
    truths, answers = zip(*repeat, strict=True)
    if answers[0].metrics:
        shared = [key for key in scoring.metrics if all(key in each.metrics for each in answers)]
        return iter([means({key: [each.metrics[key] for each in answers]}) for key in shared]), []
    if answers[0].scores:
        found = [measure_rankings(truths, [each.scores for each in answers])]
        if all(each.tokens for each in answers):
            found += [measure_rankings(truths, [x.scores_per_token for x in answers], PER_TOKEN)]
        return iter(found), []
    finals = [final_truth(scoring.extract, truth) for truth in truths]
    pairs = zip(finals, answers, strict=True)
    texts = [scored_answer(scoring.extract, truth, answer.text) for truth, answer in pairs]
    return scoring.measure(finals, texts), texts


def _mean(each: Sequence[Measurement], rows: int) -> Measurement:
    """A row's answers are not independent, so errors and resamples go by rows."""
    unparsable = frozenset(n * rows + at for n, one in enumerate(each) for at in one.unparsable)
    values = {
        key: float(np.mean([one.values[key] for one in each]))
        for key in each[0].values
        if all(key in one.values for one in each)
    }
    if all(one.terms for one in each):
        terms = {key: np.mean([one.terms[key] for one in each], axis=0) for key in each[0].terms}
        return replace(means(terms, unparsable, scale=1), values=values)
    resamplers = {
        key: lambda weights, key=key: np.mean([x.resamplers[key](weights) for x in each], axis=0)
        for key in values.keys() & each[0].resamplers.keys()
    }
    return Measurement(values, unparsable, resamplers)  # type: ignore[arg-type]


def _of_samples(rule: str, right: np.ndarray, texts: list[Sequence[str | None]]) -> Measurement:
    """`right` has the shape (rows, samples)."""
    count = right.shape[1]
    wrong = (count - right.sum(axis=1)).tolist()
    # Chen et al. (2021): the chance that k of the samples, drawn without replacement, all fail.
    found = {
        f"pass@{k}": [1 - math.comb(each, k) / math.comb(count, k) for each in wrong]
        for k in sorted({count, *(2**power for power in range(count.bit_length()))})
    }
    found[f"maj@{count}"] = [_vote(rule, *row) for row in zip(right, texts, strict=True)]
    return means(found)


def _vote(rule: str, right: np.ndarray, texts: Sequence[str | None]) -> float:
    """Whether the commonest answer is right. Answers that tie share the credit."""
    votes = defaultdict[str, list[bool]](list)
    for is_right, text in zip(right, texts, strict=True):
        if text:
            votes[next((x for x in votes if is_same(rule, x, text)), text)].append(is_right)
    most = max(map(len, votes.values()), default=0)
    return float(np.mean([each for each in votes.values() if len(each) == most] or 0))
