"""Rows that give no example, and conversations that give only part of one."""

from collections.abc import Iterator

import numpy as np

from ..prompts.shapes.messages import IGNORED, MALFORMED
from .batch import Batch
from .checked_split import CheckedSplit, Fault, Tally, excerpt
from .findings import Finding

# For each reason: the kind of finding, and what the rows do.
_REASONS = {
    "no_separator": ("rows-dropped", "render without |||, and are dropped."),
    "too_many_separators": (
        "rows-dropped/separators",
        "render with more than one |||, and are dropped.",
    ),
    "empty_input": ("rows-dropped", "render with nothing before |||, and are dropped."),
    "filtered": ("rows-dropped/meant", "are filtered out by the dataset's where."),
    "rejected": ("rows-dropped/meant", "are rejected by their label, and are not trained."),
    "only_context": ("rows-dropped/meant", "mark every answer as context, and are not trained."),
    "skipped_by_template": ("rows-dropped/meant", "are skipped by a condition in the template."),
    "unlabelled": ("unlabelled/dropped", "have no label, and are dropped."),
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
        predicate = f"have a part that is not used ({reason}). {IGNORED[reason].removesuffix('.')}"
        batch.note(Fault("part-ignored", predicate), np.isin(batch.rows, rows))


def dropped_rows(checked: CheckedSplit) -> Iterator[Finding]:
    stats = checked.stats
    if not stats.examples and not (stats.tallies["outside"].count or stats.tallies["chat"].count):
        yield _no_examples(checked)
    for reason, tally in sorted(stats.dropped.items()):
        if reason in MALFORMED:
            is_chat = checked.task.prompt.shape in ("messages", "preference")
            kind = "broken-conversation" if is_chat else "rows-dropped/malformed"
            predicate = f"are dropped ({reason}). {MALFORMED[reason]}"
        elif reason in _REASONS and stats.examples:
            kind, predicate = _REASONS[reason]
        else:
            continue
        message = f"{tally.count:,} of {len(checked.rows):,} rows {predicate}"
        yield checked.finding(kind, message, tally.example, tally.count)


def _no_examples(checked: CheckedSplit) -> Finding:
    rows, dropped = len(checked.rows), checked.stats.dropped
    if not rows:
        return checked.finding("no-examples/empty", "The split is empty.", "no rows", 1)
    if set(dropped) == {"filtered"}:
        kind = "no-examples/filtered"
    elif checked.task.prompt.shape:
        kind = "no-examples/shape"
    else:
        kind = "no-examples/separators" if "too_many_separators" in dropped else "no-examples"
    message = f"All {rows:,} rows are dropped ({', '.join(sorted(dropped))})."
    return checked.finding(kind, message, dropped[min(dropped)].example, rows)
