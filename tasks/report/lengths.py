"""How long a dataset's examples are, in tokens."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..checks.checked_split import CheckedSplit
from ..experiment.specs import TaskSpec

# What is charted against the limit of each side.
FEATURES = {"inputs": ("inputs",), "targets": ("targets",), "tokens": ("tokens", "loss_tokens")}
_IN_A_TWIN = {
    "inputs": "inputs",
    "targets": "choice_ids",
    "tokens": "choice_tokens",
    "loss_tokens": "choice_ids",
}


@dataclass(frozen=True)
class Lengths:
    dataset: str
    count: int
    # How many are longer than the limit.
    over: int
    shortest: int
    lower_quartile: int
    median: int
    upper_quartile: int
    longest: int


def measure_lengths(
    dataset: str, splits: Iterable[tuple[TaskSpec, CheckedSplit]], feature: str, limit: int
) -> Lengths | None:
    """The lengths of `feature` over all the dataset's prompts, or None if there is no example."""
    tally = Counter[int]()
    for task, subject in splits:
        tally.update(subject.stats.lengths[_IN_A_TWIN[feature] if task.score_eval else feature])
    if not tally:
        return None
    ascending = sorted(tally)
    reached = np.cumsum([tally[length] for length in ascending])
    quartiles = np.searchsorted(reached, np.linspace(0, reached[-1], 5))
    over = sum(count for length, count in tally.items() if length > limit)
    return Lengths(dataset, tally.total(), over, *(ascending[place] for place in quartiles))
