"""Which columns `init` uses, and under which names."""

import re
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path

import pyarrow as pa

from ...prompts.shapes.turns import SPELLINGS
from ...sources import Rows
from ...sources.json_columns import is_json
from ...sources.layout import HELD_OUT_SPLITS
from ...sources.split_column import split_name
from ...system.errors import ExperimentError, option, suggest
from .labels import column_values, first_value, is_blank

_NAMES = SPELLINGS["init"]
_METADATA, _NOT_INPUT = (re.compile("|".join(_NAMES[key])) for key in ("metadata", "not_input"))
_SAMPLED_ROWS = 1000
_SHORT_VALUE = 60
_JINJA_WORDS = {
    *("and", "or", "not", "in", "is", "if", "else"),
    *("true", "false", "none", "self", "loop", "answer_choices"),
}


def split_column(rows: Rows) -> str | None:
    """A column that puts some rows in another split than others."""
    for column in (column for column in rows.columns if _variable(column) in _NAMES["split"]):
        names = set(map(split_name, column_values(rows, column)))
        if len(names) > 1 and names & {"train", *HELD_OUT_SPLITS}:
            return column
    return None


def choose_target(data: Path, rows: Rows, splits: list[Rows], named: str | None) -> str | None:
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
    names = (name for name in _NAMES["target"] if not (is_answered and name == "category"))
    usual = (_find_column(data, name, rows.columns) for name in names if name in present)
    return next((column for column in usual if not is_empty(column)), None)


def choose_inputs(
    data: Path, rows: Rows, target: str, names: Sequence[str], options: list[str]
) -> list[str]:
    """The named columns, or else those of text. `options` are shown in another way."""
    fix = option("input")
    if target in (named := [*dict.fromkeys(_find_column(data, n, rows.columns) for n in names)]):
        raise ExperimentError(f"{data}: {target!r} is the target. Name another column as {fix}.")
    if not named and isinstance(first_value(rows, "question"), dict):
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
        and not _NOT_INPUT.fullmatch("_".join(column.name.casefold().split()))
        and not _is_metadata(rows, column.name)
    ]
    return sorted(columns, key=lambda column: _variable(column) in ("question", "stem"))


def has_only_text(rows: Rows) -> bool:
    """Whether no column but `text` could be an input or a target."""
    others = set(map(_variable, rows.columns)) - {"text"}
    are_about = all(_NOT_INPUT.fullmatch(name) or _METADATA.fullmatch(name) for name in others)
    return are_about and others.isdisjoint(_NAMES["target"])


def _is_metadata(rows: Rows, column: str) -> bool:
    if not _METADATA.fullmatch(_variable(column)):
        return False
    values = set(map(str, islice(column_values(rows, column), _SAMPLED_ROWS)))
    repeats = 2 * len(values) <= min(len(rows), _SAMPLED_ROWS)
    return len(values) == 1 or (repeats and max(map(len, values)) <= _SHORT_VALUE)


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
