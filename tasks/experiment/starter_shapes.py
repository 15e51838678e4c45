"""Whether a data file's rows have a shape, judged by reading its first rows as that."""

from collections import Counter
from dataclasses import dataclass

from ..prompts.messages import IGNORED, MALFORMED, MalformedError
from ..prompts.rows import RowBatch, match_columns
from ..prompts.shapes import SHAPES
from ..sources import Rows

_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class FoundShape:
    name: str
    # Those that it reads, the main one first.
    columns: list[str]
    notes: list[str]


def find_shape(rows: Rows) -> FoundShape | None:
    for name, shape in SHAPES.items():
        if not (main := match_columns(shape.columns, rows.columns)):
            continue
        columns = main | match_columns(shape.optional, rows.columns)
        table = rows.read(0, _SAMPLED_ROWS, columns.values()).select(list(columns.values()))
        batch = RowBatch(table.rename_columns(list(columns)), range(len(table)), rows.columns)
        dropped, ignored = Counter[str](), Counter[str]()
        for row in batch.written:
            try:
                ignored.update(sorted(shape.read(row)[1]))
            except MalformedError as error:
                dropped[error.reason] += 1
        # A column called `messages` may as well hold plain text, or a list of texts.
        if 2 * (dropped["no_turns"] + dropped["bad_turn"]) > len(table):
            continue
        among = f"of {'the first ' if len(table) < len(rows) else ''}{len(table):,} rows"
        notes = [f"Drops {n:,} {among}: {MALFORMED[reason]}" for reason, n in dropped.items()]
        notes += (f"In {n:,} {among}: {IGNORED[reason]}" for reason, n in ignored.items())
        return FoundShape(name, list(columns.values()), notes)
    return None
