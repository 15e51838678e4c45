"""A first experiment for a data file: which columns to use, and under which names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pyarrow as pa

from ..errors import ExperimentError, suggest
from ..files import atomic_path
from ..sources import Rows, describe_source
from .files import SHEET_NAME
from .starter_files import Draft, shape_files, starter_files
from .starter_labels import BATCH_ROWS, read_labels
from .starter_shapes import find_shape

_TARGET_NAMES = ("label", "target", "answer", "output", "class", "category", "summary", "response")
_IDENTIFIER = re.compile(r"(?i)(.*[_ ])?(id|idx|index|uid|uuid|url)|unnamed.*|")
_JINJA_WORDS = {
    *("and", "or", "not", "in", "is", "if", "else"),
    *("true", "false", "none", "self", "loop", "answer_choices"),
}


@dataclass(frozen=True)
class Starter:
    sheet: Path
    dataset: str
    inputs: list[str]
    target: str
    choices: list[str]
    splits: list[str]
    files: list[Path]
    # Training rows without a target, which the templates skip.
    unlabelled: int = 0
    # For rows of a known shape: its name, the columns that it does not read, and what it loses.
    shape: str | None = None
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def write_starter(
    data: Path,
    folder: Path,
    validation: Path | None = None,
    target: str | None = None,
    inputs: Sequence[str] = (),
) -> Starter:
    """Never overwrites a file."""
    name = _dataset_name(data)
    cell = _source_cell(data, validation, folder)
    for path in filter(None, (data, validation)):
        if not path.exists():
            raise ExperimentError(f"{path}: there is no such file or folder. Check the path.")
    # `folder` may not exist yet, so the rows are read by their paths from here.
    source = describe_source(name, None, _source_cell(data, validation, Path()), Path.cwd())
    splits = source.splits()
    rows = source.open("train" if "train" in splits else splits[0])
    if not len(rows):
        raise ExperimentError(f"{data}: it has no rows. Add some first.")
    if not (target or inputs) and (found := find_shape(rows)):
        return Starter(
            sheet=folder / SHEET_NAME,
            dataset=name,
            inputs=found.columns,
            target=found.columns[0],
            choices=[],
            splits=[*splits],
            files=_write(shape_files(name, cell, splits != ("train",), found.name, folder)),
            shape=found.name,
            unused=[column for column in rows.columns if column not in found.columns],
            notes=found.notes,
        )
    target, inputs = _choose_columns(data, rows, target, inputs)
    opened = {split: source.open(split) for split in splits}
    variables = _variables(rows.columns)
    labels = read_labels(opened, target, variables[target])
    draft = Draft(
        dataset=name,
        source=cell,
        evaluated=splits != ("train",),
        inputs=inputs,
        target=target,
        variables=variables,
        with_nulls=_with_nulls([*opened.values()], inputs),
        labels=labels,
    )
    return Starter(
        sheet=folder / SHEET_NAME,
        dataset=name,
        inputs=inputs,
        target=target,
        choices=labels.choices,
        splits=[*splits],
        files=_write(starter_files(draft, folder)),
        unlabelled=labels.unlabelled_training_rows,
    )


def _write(contents: dict[Path, str]) -> list[Path]:
    if taken := next(filter(Path.exists, contents), None):
        raise ExperimentError(f"{taken} exists already. Name another folder with --out.")
    for path, text in contents.items():
        with atomic_path(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return list(contents)


def _dataset_name(data: Path) -> str:
    """The file's name or, for one that is named after its split, the folder's."""
    stem = data.resolve().name.split(".")[0]
    name = data.resolve().parent.name if stem.lower() == "train" else stem
    return re.sub(r"\W+", "_", name).strip("_") or "data"


def _source_cell(data: Path, validation: Path | None, folder: Path) -> str:
    # "./" keeps a spreadsheet from taking a name that starts with = or + for a formula.
    def relative(path: Path) -> str:
        text = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
        return text if text.startswith("..") else f"./{text}"

    if validation and data.is_dir():
        raise ExperimentError(f"{data} is a folder of splits. Put the validation file in it.")
    return (
        f"train={relative(data)};validation={relative(validation)}"
        if validation
        else relative(data)
    )


def _choose_columns(
    data: Path, rows: Rows, target: str | None, inputs: Sequence[str]
) -> tuple[str, list[str]]:
    present = set(map(_variable, rows.columns))
    if target is not None:
        target = _find_column(data, target, rows.columns)
    elif usual := next((name for name in _TARGET_NAMES if name in present), None):
        target = _find_column(data, usual, rows.columns)
    else:
        raise ExperimentError(
            f"{data}: cannot tell which of {', '.join(rows.columns[:30])} to predict. "
            "Name it with --target."
        )
    named = list(dict.fromkeys(_find_column(data, name, rows.columns) for name in inputs))
    schema = rows.read(0, 1).schema
    if pa.types.is_nested(schema.field(target).type):
        raise ExperimentError(
            f"{data}: the column {target!r} holds lists or objects. Name a column of plain values "
            "with --target, or write the template yourself."
        )
    if target in named:
        raise ExperimentError(f"{data}: {target!r} is the target. Name another column as --input.")
    # Such as `label_text`, which would give the answer away.
    like_target = [_variable(target) + ending for ending in ("", "_text", "_name", "_str")]
    chosen = named or [
        column.name
        for column in schema
        if column.type in (pa.string(), pa.large_string())
        and _variable(column.name) not in like_target
        and not _IDENTIFIER.fullmatch(column.name)
    ]
    if not chosen:
        raise ExperimentError(f"{data}: no column of text is left as input. Name one with --input.")
    return target, chosen


def _find_column(data: Path, name: str, columns: Sequence[str]) -> str:
    alike = [column for column in columns if _variable(column) == _variable(name)]
    if not alike:
        raise ExperimentError(f"{data}: no column {name!r}. {suggest(name, columns)}")
    if len(alike) > 1 and name not in alike:
        raise ExperimentError(
            f"{data}: {name!r} could be the column {' or '.join(map(repr, alike))}. "
            "Write it exactly, with --target or --input."
        )
    return name if name in alike else alike[0]


def _with_nulls(splits: list[Rows], columns: list[str]) -> set[str]:
    found = set()
    for rows in splits:
        present = [column for column in dict.fromkeys(columns) if column in rows.columns]
        for start in range(0, len(rows), BATCH_ROWS):
            table = rows.read(start, start + BATCH_ROWS, present)
            found |= {column for column in present if table[column].null_count}
    return found


def _variables(columns: Sequence[str]) -> dict[str, str]:
    """A name of its own for each column. One that is usable as it is keeps it."""
    variables = {column: column for column in columns if _variable(column) == column}
    taken = set(variables)
    for column in (column for column in columns if column not in variables):
        stem = _variable(column)
        names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
        variables[column] = next(name for name in names if name not in taken)
        taken.add(variables[column])
    return variables


def _variable(column: str) -> str:
    # Not all that is a letter or digit may be in a name: "m²" may not.
    legal = "".join(char if f"_{char}".isidentifier() else " " for char in column.casefold())
    name = re.sub(r"\W+", "_", legal).strip("_")
    usable = name.isidentifier() and name not in _JINJA_WORDS
    return name if usable else f"column_{name}"
