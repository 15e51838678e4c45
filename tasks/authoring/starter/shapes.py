"""Detects the shape of a data file, by trying to read its first rows as each known shape."""

from collections import Counter
from dataclasses import dataclass

from ...prompts.rows import RowBatch, match_columns
from ...prompts.shapes import MALFORMED, SHAPES
from ...prompts.shapes.messages import IGNORED, MalformedError
from ...sources import Rows
from .labels import column_values, is_blank

_SAMPLED_ROWS = 1000
_OTHER_DATA = ("no_turns", "bad_turn", "field_not_text", "no_target")
# Columns that are part of the prompt wherever they are found.
_OF_THE_PROMPT = ("system", "system_prompt", "history", "context")


@dataclass(frozen=True)
class FoundShape:
    name: str
    # The columns that it reads. A conversation's is both an input and the target.
    inputs: list[str]
    target: str
    notes: list[str]


def find_shape(rows: Rows) -> tuple[FoundShape | None, str]:
    """The shape that the rows have, if any.

    If a shape has these columns but cannot read the rows, the second value says why.
    """
    misfit = ""
    for name, shape in SHAPES.items():
        if not (layout := shape.layout_in(rows.columns)):
            continue
        columns = match_columns(layout, rows.columns) | match_columns(shape.others, rows.columns)
        table = rows.read(0, _SAMPLED_ROWS, columns.values()).select(list(columns.values()))
        batch = RowBatch(table.rename_columns(list(columns)), range(len(table)), rows.columns)
        dropped, ignored = Counter[str](), Counter[str]()
        for row in batch.written:
            try:
                conversation, left_out = shape.read(row)
                if not conversation.plain_answer().strip():
                    raise MalformedError("no_target")
                ignored.update(sorted(left_out))
            except MalformedError as error:
                dropped[error.reason] += 1
        # A column called `messages` may as well hold plain text, or a list of texts.
        if 2 * sum(dropped[reason] for reason in _OTHER_DATA) > len(table):
            cause = MALFORMED[max(_OTHER_DATA, key=dropped.__getitem__)]
            misfit = f" The shape {name!r} has such columns, but cannot read them: {cause}"
            continue
        among = f"of {'the first ' if len(table) < len(rows) else ''}{len(table):,} rows"
        notes = [f"Drops {n:,} {among}: {MALFORMED[reason]}" for reason, n in dropped.items()]
        notes += (f"In {n:,} {among}: {IGNORED[reason]}" for reason, n in ignored.items())
        target = columns[layout[-1]]
        inputs = [column for column in columns.values() if column != target or len(layout) == 1]
        notes += (
            f"The shape does not read {column}, so the prompts lack what it holds."
            for column in match_columns(_OF_THE_PROMPT, rows.columns).values()
            if column not in inputs and not all(map(is_blank, column_values(rows, column)))
        )
        return FoundShape(name, inputs, target, notes), ""
    return None, misfit
