"""Detects the shape of a data file, by trying to read its first rows as each known shape."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...prompts.prompt import Prompt, Template
from ...prompts.renderer import Renderer
from ...prompts.rows import match_columns, read_batch
from ...prompts.shapes import SHAPES
from ...prompts.shapes.messages import COLUMNS, MALFORMED, PROMPT_PARTS, RECIPES, TURN_LAYOUTS
from ...prompts.shapes.turns import SPELLINGS, holds_turns
from ...sources import Rows
from ...system.errors import ExperimentError
from .columns import has_only_text
from .labels import first_value

_SAMPLED_ROWS = 1000
_OTHER_DATA = ("no_turns", "bad_turn", "field_not_text", "no_input", "no_target")
_MARKERS = [re.compile(SPELLINGS["patterns"][f"{role}_marker"]) for role in ("user", "assistant")]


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
    misfit, sample = "", range(min(len(rows), _SAMPLED_ROWS))
    for name, shape in SHAPES.items():
        columns = match_columns(shape.columns, rows.columns)
        if not (layout := shape.layout_in(rows.columns)) or not _is_meant(name, columns, rows):
            continue
        reader = Renderer(Prompt(Template(shape.tasks[0], ""), shape=name))
        dropped = reader.decide(read_batch(rows, sample, reader.names)).dropped
        # A column called `messages` may as well hold plain text, or a list of texts.
        if 2 * sum(dropped[reason] for reason in _OTHER_DATA) > len(sample):
            cause = MALFORMED[max(_OTHER_DATA, key=dropped.__getitem__)]
            misfit = f" The shape {name!r} has such columns, but cannot read them: {cause}"
            continue
        notes = []
        for key in columns.keys() & COLUMNS["accepted"]:
            if str(first_value(rows, columns[key])) in ("0", "1"):
                notes = [f'If {key} is 0 in rejected rows, set where = "{key} | int == 1".']
            elif dropped["rejected"]:
                notes = [f"The rows whose {key} is false are not trained."]
        # Of several columns that could be the prompt or the answer, it reads the first.
        spare = {key for each in TURN_LAYOUTS for key in each} - {*layout, *COLUMNS["context"]}
        if name == "preference":
            spare -= {next((key for key in shape.others if key in columns), "")}
        spare |= {"metadata", *COLUMNS["accepted"]}
        target = columns[layout[-1]]
        read = (column for key, column in columns.items() if key not in spare)
        inputs = [column for column in read if column != target or len(layout) == 1]
        return FoundShape(name, inputs, target, notes), ""
    return None, misfit


def _is_meant(shape: str, columns: dict[str, str], rows: Rows) -> bool:
    """`messages` and `text` can also read plain tables, which are better served by templates."""
    if shape == "text":
        return has_only_text(rows) and not _is_transcript(first_value(rows, columns["text"]))
    if shape != "messages" or columns.keys() & {*COLUMNS["turns"], *PROMPT_PARTS}:
        return True
    return any(holds_turns(first_value(rows, column)) for column in columns.values())


def turn_column(rows: Rows) -> str | None:
    """A column of turns, under any name."""
    firsts = {name: first_value(rows, name) for name in rows.columns}
    return next((n for n, x in firsts.items() if holds_turns(x) and not isinstance(x, dict)), None)


def refuse_trees(data: Path, rows: Rows) -> None:
    firsts = (first_value(rows, name) for name in rows.columns)
    keys = {*rows.columns, *(key for value in firsts if isinstance(value, dict) for key in value)}
    if "role" in keys and keys.intersection(SPELLINGS["init"]["tree"]):
        raise ExperimentError(f"{data}: these are message trees, not conversations. {RECIPES}")


def _is_transcript(value: Any) -> bool:
    return isinstance(value, str) and all(marker.search(value) for marker in _MARKERS)


def refuse_transcripts(data: Path, rows: Rows) -> None:
    if name := next((c for c in rows.columns if _is_transcript(first_value(rows, c))), None):
        raise ExperimentError(
            f"{data}: the column {name!r} has each conversation in one string, where a speaker's "
            f"name cannot be told from what is said. {RECIPES}"
        )
