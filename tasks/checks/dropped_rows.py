"""Rows that give no example, and conversations that give only part of one."""

from collections.abc import Iterator

import numpy as np

from ..prompts.prompt import SEVERAL_TARGETS_FIX
from ..prompts.shapes import MALFORMED
from ..prompts.shapes.messages import IGNORED
from .batch import Batch
from .checked_split import CheckedSplit
from .findings import Finding, Severity
from .stats import Tally, excerpt

_TEMPLATE_FIX = "Fill in the rows, or make each branch of the template give input ||| target."
_MEANT = "Nothing, if that is meant."
# For each reason: the severity, what the rows do, and the fix.
_REASONS: dict[str, tuple[Severity, str, str]] = {
    "no_separator": ("warning", "render without |||, and are dropped.", _TEMPLATE_FIX),
    "too_many_separators": (
        "warning",
        "render with more than one |||, and are dropped.",
        f"{_TEMPLATE_FIX} {SEVERAL_TARGETS_FIX}",
    ),
    "empty_input": ("warning", "render with nothing before |||, and are dropped.", _TEMPLATE_FIX),
    "filtered": ("note", "are filtered out by the dataset's where.", _MEANT),
    "skipped_by_template": ("note", "are skipped by a condition in the template.", _MEANT),
    "unlabelled": ("warning", "have no label, and are dropped.", "Label the rows or remove them."),
    **{
        reason: ("warning", f"are dropped ({reason}). {text}", "Correct the rows, or remove them.")
        for reason, text in MALFORMED.items()
    },
}


def measure_dropped(batch: Batch) -> None:
    for reason, rows in batch.rendered.dropped_rows.items():
        # A label outside the choices has a finding of its own.
        if rows := [row for row in rows if row not in batch.rendered.outside]:
            fields = (
                f"{name}={excerpt(value) if isinstance(value, str) else f'{value!r:.160}'}"
                for name, value in batch.row(rows[0]).items()
            )
            batch.stats.dropped[reason] = Tally(len(rows), rows[0], ", ".join(fields))
    for reason, rows in batch.rendered.ignored.items():
        batch.note(reason, np.isin(batch.rows, rows))


def dropped_rows(checked: CheckedSplit) -> Iterator[Finding]:
    stats = checked.stats
    if not stats.examples and not (stats.tallies["outside"].count or stats.tallies["chat"].count):
        yield _no_examples(checked)
    for reason, tally in sorted(stats.dropped.items()):
        if reason in _REASONS and (stats.examples or reason in MALFORMED):
            code = reason if reason == "unlabelled" else "rows-dropped"
            if reason in MALFORMED and checked.task.prompt.shape == "messages":
                code = "broken-conversation"
            severity, predicate, fix = _REASONS[reason]
            message = f"{tally.count:,} of {len(checked.rows):,} rows {predicate}"
            yield checked.finding(code, severity, message, tally.count, tally.example, fix)
    for reason, explained in IGNORED.items():
        predicate = f"have a part that is not used ({reason}). {explained.removesuffix('.')}"
        fix = f"{_MEANT} Otherwise correct the rows."
        yield from checked.found(reason, "part-ignored", "note", predicate, fix)


def _no_examples(checked: CheckedSplit) -> Finding:
    rows, dropped = len(checked.rows), checked.stats.dropped
    if not rows:
        fix = "Add rows to the split, or remove it."
        return checked.finding("no-examples", "error", "The split is empty.", 1, "no rows", fix)
    fix = "Make the template give an input, one ||| and a target, or exclude the task."
    if set(dropped) == {"filtered"}:
        fix = "Correct the dataset's where, which no row meets."
    elif checked.task.prompt.shape:
        fix = "Correct the rows, or the dataset's shape."
    elif "too_many_separators" in dropped:
        fix += f" {SEVERAL_TARGETS_FIX}"
    return checked.finding(
        "no-examples",
        "error",
        f"All {rows:,} rows are dropped ({', '.join(sorted(dropped))}).",
        rows,
        dropped[min(dropped)].example,
        fix,
    )
