"""Answer choices that cannot be ranked: they lack the target, or two are the same."""

from collections.abc import Iterator

import pyarrow.compute as pc

from .arrays import as_bytes, distinct_counts, lengths
from .batch import Batch
from .checked_split import CheckedSplit
from .findings import Finding
from .stats import excerpt


def measure_choices(batch: Batch) -> None:
    if not batch.task.prompt.has_choices:
        return
    choices = batch.columns["answer_choices"]

    def listed(index: int) -> str:
        return excerpt(" ||| ".join(choices[index].as_py()))

    batch.note(
        "no gold",
        batch.labelled & (lengths(batch.columns["gold"]) == 0),
        lambda i: f"{excerpt(batch.texts('targets')[i].as_py())} is not in {listed(i)}",
    )
    texts = choices.flatten()
    by_text = distinct_counts(choices, texts)
    by_ids = distinct_counts(choices, as_bytes(batch.columns["choice_ids"].flatten()))
    batch.note("same choices", by_text < lengths(choices), listed)
    if (merged := by_ids < by_text).any():
        by_words = distinct_counts(choices, pc.replace_substring_regex(texts, r"[\s\pZ]+", " "))
        batch.note("whitespace in choices", merged & (by_words < by_text), listed)
        batch.note("same tokens", merged & (by_words == by_text), listed)


def choice_findings(checked: CheckedSplit) -> Iterator[Finding]:
    fixed, tallies = checked.task.prompt.fixed_choices, checked.stats.tallies
    # If only some targets miss the fixed choices, a class is written in two ways, which harms
    # training too.
    inconsistent = fixed and tallies["no gold"].count < checked.stats.labelled
    yield from checked.found(
        "no gold",
        "target-not-in-choices",
        "error" if checked.use.scored or inconsistent else "warning",
        "have a target that is none of their answer choices, so no ranking of them is right",
        "Write the target as {{ answer_choices[label] }}, or spell the choices as the data does.",
    )
    yield from checked.found(
        "same choices",
        "duplicate-choices",
        "error" if fixed else "warning",
        "list an answer choice twice",
        "Give each class its own choice, or correct the rows that repeat one.",
    )
    yield from checked.found(
        "same tokens",
        "duplicate-choices",
        "error" if fixed else "warning",
        "have different answer choices with the same tokens",
        "Reword the choices, or use a vocabulary that has their characters.",
    )
    yield from checked.found(
        "whitespace in choices",
        "whitespace-lost",
        "error" if fixed else "warning",
        "have answer choices that differ only in whitespace, which the vocabulary drops",
        "Make the choices differ in words, or use a vocabulary that keeps whitespace.",
    )
