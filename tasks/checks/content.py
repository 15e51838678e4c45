"""Examples with nothing to learn from: no label, a missing value, or the same text in all."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ..prompts.nested import leaves
from ..prompts.prompt import NO_LABEL
from ..prompts.renderer import Renderer
from .arrays import as_bytes, mask
from .batch import SIDES, Batch
from .checked_split import CheckedSplit
from .findings import Finding
from .stats import excerpt
from .variables import single_braces

# Two equally likely answers would all agree by chance in only 1 of 500 splits of this size.
_FEWEST_FOR_CONSTANT = 10


def measure_content(batch: Batch) -> None:
    def with_labels(index: int) -> str:
        """The example and the short fields of its row, which include the label."""
        fields = (f"{name}={value!r}" for name, value in batch.row(batch.rows[index]).items())
        return ", ".join([batch.excerpt(index), *(text for text in fields if len(text) <= 40)])

    batch.note("unlabelled", ~batch.labelled, with_labels)
    targets = batch.texts("targets").filter(batch.labelled).unique()
    batch.stats.distinct["targets"] = set(targets[:2].to_pylist())
    if not batch.task.is_speech:  # There, the clip is the input.
        _inputs(batch)
    if batch.task.prompt.prints_missing:
        _printed_nulls(batch)
    else:
        _blank_nulls(batch)


def _inputs(batch: Batch) -> None:
    ids, distinct, renderer = batch.columns["inputs"], batch.stats.distinct, batch.renderer
    # The first two inputs nearly always differ, and then the rest need not be read.
    for stop in (2, len(ids)):
        if len(distinct["input ids"]) < 2:
            distinct["input ids"] = set(as_bytes(ids[:stop]).unique()[:2].to_pylist())
        if len(distinct["inputs"]) < 2:
            rows = map(batch.row, batch.rows[:stop].tolist())
            # All get row 0's draws, so that randomly chosen wording is not taken for data.
            own = (renderer.reader.fields(0, row, row).render(row) for row in rows)
            texts = zip(own, batch.rendered.inputs, strict=False)
            distinct["inputs"] = set(sorted({text or whole for text, whole in texts})[:2])


def _printed_nulls(batch: Batch) -> None:
    """Notes the examples that say "None" more often than they do if a null prints nothing."""
    # Fitting may have cut the word away, so this looks at the final text.
    texts = (batch.texts(side) for side in SIDES)
    found = np.logical_or(*(mask(pc.match_substring(t, "none", ignore_case=True)) for t in texts))
    if batch.task.prompt.shape or not found.any():
        return
    renderer = Renderer(
        replace(batch.task.prompt, prints_missing=False),
        replace(batch.renderer.labels, keeps_unlabelled=True),
    )
    blank = renderer.decide(batch.source.select(batch.positions[found].tolist()))
    printed, rows = batch.rendered, []
    for row, inputs, target in zip(blank.rows, blank.inputs, blank.targets, strict=True):
        at = bisect_left(printed.rows, row)
        if _count_nones(inputs, target) < _count_nones(printed.inputs[at], printed.targets[at]):
            rows.append(row)
    columns = Counter[str]()
    for fields in map(batch.row, rows):
        lacking = {name for name, value in fields.items() if None in leaves(value)}
        columns.update(lacking & batch.reads.printed or lacking)
    batch.note("null", np.isin(batch.rows, rows), batch.excerpt, columns)


def _count_nones(*texts: str) -> int:
    return sum(text.lower().count("none") for text in texts)


def _blank_nulls(batch: Batch) -> None:
    """Notes the inputs that print a column with no value, if the template does not expect that."""
    names = sorted((batch.reads.printed & batch.reads.in_input) - batch.reads.tested)
    nulls = {
        name: mask(values.is_null(nan_is_null=True))[batch.positions]
        for name in names
        if (values := batch.values.get(name)) is not None
    }
    columns = +Counter({name: int(rows.sum()) for name, rows in nulls.items()})
    batch.note("null", np.any([*nulls.values()], axis=0), details=columns)


def content_findings(checked: CheckedSplit) -> Iterator[Finding]:
    stats, trained = checked.stats, checked.use.trained
    yield from checked.found(
        "unlabelled",
        "unlabelled",
        "error" if trained or not stats.labelled else "warning",
        f"train the model to say {NO_LABEL}" if trained else "have no target to score against",
        'Label the rows, or set missing = "drop".'
        if trained or stats.labelled
        else "Name a split with labels as the dataset's eval_split, or correct what follows |||.",
    )
    prints = checked.task.prompt.prints_missing
    named = " or ".join(map(repr, stats.tallies["null"].commonest(3))) or "a field"
    yield from checked.found(
        "null",
        "null-field",
        "warning" if prints else "note",
        f"show {'the word None' if prints else 'nothing'} where {named} has no value",
        "Fill in the rows, or test the column with {% if column %}.",
    )
    if len(targets := stats.distinct["targets"]) == 1 and stats.labelled >= _FEWEST_FOR_CONSTANT:
        yield checked.finding(
            "constant-target",
            "error" if trained else "warning",
            f"All {stats.labelled:,} labelled examples have the same target.",
            stats.labelled,
            excerpt(min(targets)),
            "Make the target depend on the label, and see that the rows hold every class.",
        )
    if len(targets) > 1 and not any(each.severity == "error" for each in single_braces(checked)):
        yield from _constant_input(checked)


def _constant_input(checked: CheckedSplit) -> Iterator[Finding]:
    stats = checked.stats
    same_text, same_tokens = (
        len(stats.distinct["inputs"]) == 1,
        len(stats.distinct["input ids"]) == 1,
    )
    # A few rows may be the same question, each with another right answer.
    by_chance = same_text and checked.reads.in_input and stats.examples < _FEWEST_FOR_CONSTANT
    if (same_text or same_tokens) and not by_chance:
        yield checked.finding(
            "constant-input",
            # Free text may rightly have a constant input, as in "Write a poem".
            "error" if checked.task.prompt.fixed_choices or not same_text else "warning",
            f"All {stats.examples:,} examples have the same input{'' if same_text else ' tokens'}, "
            "but different targets.",
            stats.examples,
            " and ".join(map(excerpt, sorted(stats.distinct["inputs"]))),
            "Print a column of the row before |||."
            if same_text
            else "Use a vocabulary that has the characters of the data.",
        )
