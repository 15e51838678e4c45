"""The finding `label-may-reject`: KTO's columns, with a label of 0 where KTO has false."""

import re
from collections.abc import Iterator

from ..prompts.rows import match_columns
from ..prompts.shapes import SHAPES
from ..prompts.shapes.messages import COLUMNS
from .checked_split import CheckedSplit
from .columns import first_rows
from .findings import Finding

_KTO_COLUMNS = ("completion", "kto_tag", *COLUMNS["turns"])


def unclear_verdicts(checked: CheckedSplit) -> Iterator[Finding]:
    """Such a number may as well be a class, so neither training nor dropping its row is safe."""
    prompt, rows = checked.task.prompt, checked.rows
    if not (prompt.shape and match_columns(_KTO_COLUMNS, rows.columns)):
        return
    names = set(COLUMNS["accepted"]).intersection(SHAPES[prompt.shape].columns)
    for name, column in match_columns(names, rows.columns).items():
        if {name, column}.intersection(re.findall(r"\w+", prompt.where)):
            continue
        firsts = first_rows(rows, column)
        marks = {str(value).strip().lower().removesuffix(".0"): n for value, n in firsts.items()}
        if "0" in marks and marks.keys() <= {"0", "1", "true", "false", "none", "nan", ""}:
            yield checked.finding(
                "label-may-reject",
                f"{column!r} holds only 0 and 1. If 0 rejects a row, as for KTO, bad answers would "
                "be trained.",
                f"row {marks['0']}",
                len(rows),
                fix=f'To leave those rows out, set where = "{name} | int == 1" for the dataset.',
            )
