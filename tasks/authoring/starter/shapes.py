"""Detects the shape of a data file, by trying to read its first rows as each known shape."""

from collections import Counter
from dataclasses import dataclass

from ...prompts.rows import RowBatch, match_columns
from ...prompts.shapes import MALFORMED, SHAPES
from ...prompts.shapes.messages import MalformedError
from ...sources import Rows

_SAMPLED_ROWS = 1000
_OTHER_DATA = ("no_turns", "bad_turn", "field_not_text", "no_target")


@dataclass(frozen=True)
class FoundShape:
    name: str
    # The columns that it reads. A conversation's is both an input and the target.
    inputs: list[str]
    target: str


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
        dropped = Counter[str]()
        for row in batch.written:
            try:
                conversation, _ = shape.read(row)
                if not conversation.plain_answer().strip():
                    raise MalformedError("no_target")
            except MalformedError as error:
                dropped[error.reason] += 1
        # A column called `messages` may as well hold plain text, or a list of texts.
        if 2 * sum(dropped[reason] for reason in _OTHER_DATA) > len(table):
            cause = MALFORMED[max(_OTHER_DATA, key=dropped.__getitem__)]
            misfit = f" The shape {name!r} has such columns, but cannot read them: {cause}"
            continue
        target = columns[layout[-1]]
        inputs = [column for column in columns.values() if column != target or len(layout) == 1]
        return FoundShape(name, inputs, target), ""
    return None, misfit
