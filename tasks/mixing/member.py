"""One task of a mixture, addressed by how often it has been drawn."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..examples.export_columns import export_columns
from ..examples.features import expand_choices, feature_schema
from ..examples.lazy import OnDemandSplit
from ..examples.text import flat_values
from ..prompts.prompt import NO_LABEL
from ..prompts.rows import match_columns
from ..store.prepare import Prepared
from .faults import Faults


class Member:
    """In a twin, each choice of each example counts as an example."""

    def __init__(self, prepared: Prepared) -> None:
        self.task = prepared.task
        self.prepared = prepared
        self._stored = prepared.stored
        counts = self._stored.counts
        self.size = counts.twin_examples if self.task.score_eval else counts.examples

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Its export columns."""
        return tuple(export_columns(feature_schema(self.task).empty_table()).column_names)

    def take(self, indices: np.ndarray, columns: Sequence[str]) -> pa.Table:
        if not self.task.score_eval:
            return self._stored.take(indices, columns)
        owners, choices = self._owners(indices)
        distinct, position = np.unique(owners, return_inverse=True)
        examples = self._stored.take(distinct)
        offsets = flat_values(examples["answer_choices"])[1]
        return expand_choices(examples, distinct).select(columns).take(offsets[position] + choices)

    def faults(self, indices: np.ndarray, kinds: frozenset[str]) -> Faults:
        """Those of the examples at `indices`. The store has only totals, so they are rendered."""
        if not kinds & self._possible_faults:
            return Counter()
        rows, times = np.unique(self.take(indices, ["row"])["row"].to_numpy(), return_counts=True)
        text = OnDemandSplit(self.task.base, self.prepared.split).render(rows)
        limit = self.task.prompt.field_limit
        found = {
            "unlabelled": [
                r for r, t in zip(text.rows, text.targets, strict=True) if t == NO_LABEL
            ],
            "null": text.nulls,
            "cut": list(text.cuts),
            "cut short": [row for row, cut in text.cuts.items() if cut.is_severe(limit)],
        }
        if self.task.score_eval:
            del found["unlabelled"]  # Its targets are the choices.
        counts = {kind: int(times[np.isin(rows, at)].sum()) for kind, at in found.items()}
        return +Counter({(kind, self.task.name): count for kind, count in counts.items()})

    @cached_property
    def _possible_faults(self) -> frozenset[str]:
        counts, rows = self._stored.counts, self.task.dataset.source.open(self.prepared.split)
        template = self.task.prompt.template
        words = re.findall(r"\w+", f"{template.jinja} {template.answer_choices}")
        possible = {
            "unlabelled": counts.unlabelled,
            "null": rows.has_nulls(match_columns(words, rows.columns).values()),
            "cut": counts.clipped,
            "cut short": counts.clipped,
        }
        return frozenset(kind for kind in possible if possible[kind])

    @cached_property
    def _twin_starts(self) -> np.ndarray:
        return np.cumsum([0, *(shard.counts.twin_examples for shard in self._stored.shards)])

    def _owners(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a twin's examples: the text example that each comes from, and its choice."""
        shards = np.searchsorted(self._twin_starts, indices, side="right") - 1
        owners, choices = np.empty_like(indices), np.empty_like(indices)
        for shard in np.unique(shards).tolist():
            here = shards == shard
            offsets = self._stored.table(shard)["answer_choices"].chunk(0).offsets.to_numpy()
            within = indices[here] - self._twin_starts[shard]
            owner = np.searchsorted(offsets, within, side="right") - 1
            owners[here] = self._stored.starts[shard] + owner
            choices[here] = within - offsets[owner]
        return owners, choices
