"""Answer choices that cannot be ranked: they lack the target, or two are the same."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from .batch import Batch
from .checked_split import CheckedSplit, Fault, excerpt
from .columns import as_bytes, lengths
from .findings import Finding, error_if


def measure_choices(batch: Batch) -> None:
    if not batch.task.prompt.has_choices:
        return
    choices = batch.rendered.choices

    def listed(index: int) -> str:
        return excerpt(" ||| ".join(choices[index]))

    def note(kind: str, predicate: str, found: np.ndarray) -> None:
        batch.note(Fault(kind, predicate, error_if(batch.task.prompt.fixed_choices)), found, listed)

    batch.stats.tallies["no gold"] = batch.tally(
        batch.labelled & (lengths(batch.columns["gold"]) == 0),
        lambda i: f"{excerpt(batch.texts('targets')[i].as_py())} is not in {listed(i)}",
    )
    ids = iter(as_bytes(batch.columns["choice_ids"].flatten()).to_pylist())
    by_ids = np.array([len(set(islice(ids, len(each)))) for each in choices])
    by_text = np.array([len(set(each)) for each in choices])
    note("duplicate-choices", "list an answer choice twice", by_text < list(map(len, choices)))
    if (merged := by_ids < by_text).any():
        by_words = np.array([len({re.sub(r"\s+", " ", c) for c in each}) for each in choices])
        spaced = "have answer choices that differ only in whitespace, which the vocabulary drops"
        note("whitespace-lost/choices", spaced, merged & (by_words < by_text))
        alike = "have different answer choices with the same tokens"
        note("duplicate-choices/tokens", alike, merged & (by_words == by_text))


def targets_not_in_choices(checked: CheckedSplit) -> Iterator[Finding]:
    tally = checked.stats.tallies["no gold"]
    # If only some targets miss the fixed choices, a class is written in two ways, which harms
    # training too.
    inconsistent = checked.task.prompt.fixed_choices and tally.count < checked.stats.labelled
    predicate = "have a target that is none of their answer choices, so no ranking of them is right"
    fault = Fault("target-not-in-choices", predicate, error_if(checked.scored or inconsistent))
    return checked.found(fault, tally)
