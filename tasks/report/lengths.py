"""How long a dataset's examples are, in tokens."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..store.prepare import Prepared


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
    dataset: str, prepared: Iterable[Prepared], feature: str, limit: int
) -> Lengths | None:
    """Of `inputs` or `targets`, over all the dataset's prompts. None if there is no example."""
    tally = Counter[int]()
    for item in prepared:
        for _, table in item.stored.tables():
            lengths = pc.list_value_length(_sequences(table, feature, item.task.score_eval))
            values, counts = np.unique(lengths.to_numpy(), return_counts=True)
            tally.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    if not tally:
        return None
    ascending = sorted(tally)
    reached = np.cumsum([tally[length] for length in ascending])
    quartiles = np.searchsorted(reached, np.linspace(0, reached[-1], 5))
    over = sum(count for length, count in tally.items() if length > limit)
    return Lengths(dataset, tally.total(), over, *(ascending[place] for place in quartiles))


def _sequences(table: pa.Table, feature: str, ranked: bool) -> pa.ChunkedArray:
    if ranked and feature == "targets":
        return pc.list_flatten(table["choice_ids"])
    return table[feature]
