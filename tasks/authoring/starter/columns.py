"""Which columns `init` uses, and under which names."""

import re
from collections.abc import Sequence
from itertools import count, pairwise
from pathlib import Path

import pyarrow as pa

from ...sources import Rows
from ...sources.json_columns import is_json
from ...system.errors import ExperimentError, option, suggest
from .labels import column_values, is_blank

_TARGET_NAMES = (
    *("label", "target", "answer", "output", "class", "category", "summary", "response"),
    *("answers", "answerkey", "correct"),
)
_FILE_METADATA = re.compile(
    r"(?i)version|name|description|canary|licen[cs]e|preferred_score|split|.*_prefix"
)
_NOT_INPUT = re.compile(
    r"(?i)rationale|explanation|solution|(.*[_ ])?(id|idx|index|uid|uuid|url)|unnamed.*|"
)
_JINJA_WORDS = {
    *("and", "or", "not", "in", "is", "if", "else"),
    *("true", "false", "none", "self", "loop", "answer_choices"),
}


def choose_target(
    data: Path, rows: Rows, splits: list[Rows], named: str | None, misfit: str
) -> str:
    def is_empty(column: str) -> bool:
        return all(is_blank(value) for each in splits for value in column_values(each, column))

    if named is not None:
        if is_empty(column := _find_column(data, named, rows.columns)):
            raise ExperimentError(
                f"{data}: the column {column!r} is empty in every row. "
                f"Name another with {option('target')}."
            )
        return column
    present = set(map(_variable, rows.columns))
    # As in Dolly, whose category is that of the instruction.
    is_answered = {"instruction", "response"} <= present
    names = (name for name in _TARGET_NAMES if not (is_answered and name == "category"))
    usual = (_find_column(data, name, rows.columns) for name in names if name in present)
    if (found := next((column for column in usual if not is_empty(column)), None)) is None:
        raise ExperimentError(
            f"{data}: cannot tell which of {', '.join(rows.columns[:30])} to predict. "
            f"Name it with {option('target')}.{misfit}"
        )
    return found


def choose_inputs(
    data: Path, rows: Rows, target: str, names: Sequence[str], options: list[str]
) -> list[str]:
    """The named columns, or else those of text. `options` are shown in another way."""
    fix = option("input")
    if target in (named := [*dict.fromkeys(_find_column(data, n, rows.columns) for n in names)]):
        raise ExperimentError(f"{data}: {target!r} is the target. Name another column as {fix}.")
    if not named and isinstance(next(column_values(rows, "question"), None), dict):
        raise ExperimentError(
            f"{data}: question is an object. Make its fields columns with "
            f"{option('rows_at', 'question')}, or name the columns to show with {fix}."
        )
    chosen = [c for c in named or _text_columns(rows, target) if c not in options]
    if not (chosen or options):
        raise ExperimentError(f"{data}: no column of text is left as input. Name one with {fix}.")
    return chosen


def _text_columns(rows: Rows, target: str) -> list[str]:
    """The columns of text, without ids, worked answers and metadata. The question is last."""
    # Such as `label_text`, which would give the answer away.
    like_target = [_variable(target) + ending for ending in ("", "_text", "_name", "_str")]
    columns = [
        column.name
        for column in rows.read(0, 1).schema
        if _holds_text(rows, column)
        and _variable(column.name) not in like_target
        and not _NOT_INPUT.fullmatch(column.name)
        and not _describes_file(rows, column.name)
    ]
    return sorted(columns, key=lambda column: _variable(column) in ("question", "stem"))


def _describes_file(rows: Rows, column: str) -> bool:
    is_constant = (one == other for one, other in pairwise(column_values(rows, column)))
    return bool(_FILE_METADATA.fullmatch(column)) and all(is_constant)


def _holds_text(rows: Rows, column: pa.Field) -> bool:
    if not is_json(column.type):
        return column.type in (pa.string(), pa.large_string())
    # A few texts that were saved as numbers.
    kinds = set(map(type, column_values(rows, column.name)))
    return str in kinds and kinds.isdisjoint({list, dict})


def _find_column(data: Path, name: str, columns: Sequence[str]) -> str:
    alike = [column for column in columns if _variable(column) == _variable(name)]
    if not alike:
        raise ExperimentError(f"{data}: no column {name!r}. {suggest(name, columns)}")
    if len(alike) > 1 and name not in alike:
        raise ExperimentError(
            f"{data}: {name!r} could be the column {' or '.join(map(repr, alike))}. "
            f"Write it exactly, with {option('target')} or {option('input')}."
        )
    return name if name in alike else alike[0]


def variables_of(rows: Rows) -> dict[str, str]:
    """A unique Jinja variable for each column. A name that is valid already is kept."""
    columns = rows.columns
    variables = {column: column for column in columns if _variable(column) == column}
    taken = set(variables)
    for column in (column for column in columns if column not in variables):
        stem = _variable(column)
        names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        variables[column] = next(name for name in names if name not in taken)
        taken.add(variables[column])
    return variables


def _variable(column: str) -> str:
    # Some letters and digits are not allowed in identifiers, such as the ² in "m²".
    legal = "".join(char if f"_{char}".isidentifier() else " " for char in column.casefold())
    name = re.sub(r"\W+", "_", legal).strip("_")
    usable = name.isidentifier() and name not in _JINJA_WORDS
    return name if usable else f"column_{name}"
