"""Examples with nothing to learn from: no label, a missing value, or the same text in all."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from ..prompts.jinja.compiling import field_path
from ..prompts.nested import leaves
from ..prompts.prompt import NO_LABEL, PLAIN_TEXT
from .batch import SIDES, Batch
from .checked_split import CheckedSplit, Fault, Tally, excerpt
from .columns import Mask, as_bytes, mask
from .findings import Finding, error_if
from .variables import single_braces

# Two equally likely answers would all agree by chance in only 1 of 500 splits of this size.
_FEWEST_FOR_CONSTANT = 10


def measure_content(batch: Batch) -> None:
    def with_labels(index: int) -> str:
        """The example and the short fields of its row, which include the label."""
        fields = (f"{name}={value!r}" for name, value in batch.row(batch.rows[index]).items())
        return ", ".join([batch.excerpt(index), *(text for text in fields if len(text) <= 40)])

    batch.stats.tallies["unlabelled"] = batch.tally(~batch.labelled, with_labels)
    targets = batch.texts("targets").filter(batch.labelled).unique()
    batch.stats.distinct["targets"] = set(targets[:2].to_pylist())
    # In speech, the clip is the input. Plain text needs none.
    if not batch.task.is_speech and batch.task.prompt.shape != PLAIN_TEXT:
        _inputs(batch)
    batch.stats.tallies["null"] = _nulls(batch)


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


def _nulls(batch: Batch) -> Tally:
    """The examples that print a column with no value, if the template does not expect that."""
    reads, nulls = batch.reads, dict[str, Mask]()
    if batch.task.prompt.prints_missing:
        # Fitting may have cut the word away, so this looks at the final text.
        texts = (pc.match_substring(batch.texts(side), "none", ignore_case=True) for side in SIDES)
        says_none = np.logical_or(*map(mask, texts))
        # A null is defined, and `default` lets it through. Only a condition keeps it out.
        guarded = {field_path(node) for node in reads.truth_tested}
        for name in (name for name in batch.names if (name,) not in guarded):
            cells = (batch.source.values[at][name] for at in batch.positions[says_none])
            nulls[name] = says_none.copy()
            nulls[name][says_none] = [None in leaves(cell) for cell in cells]
    else:
        for name in (reads.printed & reads.in_input).intersection(batch.names) - reads.tested:
            nulls[name] = mask(batch.values[name].is_null(nan_is_null=True))[batch.positions]
    columns = +Counter({name: int(rows.sum()) for name, rows in nulls.items()})
    return replace(batch.tally(np.any([*nulls.values()], axis=0)), details=columns)


def content_findings(checked: CheckedSplit) -> Iterator[Finding]:
    stats = checked.stats
    if checked.trained:
        fault = Fault("unlabelled", f"train the model to say {NO_LABEL}", "error")
    else:
        kind = "unlabelled" if stats.labelled else "unlabelled/all"
        fault = Fault(kind, "have no target to score against")
    yield from checked.found(fault, stats.tallies["unlabelled"])

    named = " or ".join(map(repr, stats.tallies["null"].commonest(3))) or "a field"
    if checked.task.prompt.prints_missing:
        fault = Fault("null-field", f"show the word None where {named} has no value")
    else:
        fault = Fault("null-field/blank", f"show nothing where {named} has no value")
    yield from checked.found(fault, stats.tallies["null"])

    if len(targets := stats.distinct["targets"]) == 1 and stats.labelled >= _FEWEST_FOR_CONSTANT:
        message = f"All {stats.labelled:,} labelled examples have the same target."
        shown, severity = excerpt(min(targets)), error_if(checked.trained)
        yield checked.finding("constant-target", message, shown, stats.labelled, severity)
    if len(targets) > 1 and not any(each.severity == "error" for each in single_braces(checked)):
        yield from _constant_input(checked)


def _constant_input(checked: CheckedSplit) -> Iterator[Finding]:
    stats = checked.stats
    same_text = len(stats.distinct["inputs"]) == 1
    same_tokens = len(stats.distinct["input ids"]) == 1
    # A few rows may be the same question, each with another right answer.
    by_chance = same_text and checked.reads.in_input and stats.examples < _FEWEST_FOR_CONSTANT
    if (same_text or same_tokens) and not by_chance:
        yield checked.finding(
            "constant-input" if same_text else "constant-input/tokens",
            f"All {stats.examples:,} examples have the same input{'' if same_text else ' tokens'}, "
            "but different targets.",
            " and ".join(map(excerpt, sorted(stats.distinct["inputs"]))),
            stats.examples,
            # Free text may rightly have a constant input, as in "Write a poem".
            error_if(checked.task.prompt.fixed_choices),
        )
