"""A first experiment for a data file: which columns to use, and under which names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..errors import ExperimentError, option, suggest
from ..files import atomic_path
from ..overwriting import OverwriteGuard
from ..results import Result
from ..sources import SOURCE_KEYS, AmbiguousFileError, Rows, describe_source
from ..sources.json_columns import is_json
from ..toml_file import Section
from .files import SHEET_NAME
from .starter_checkout import SHAPE, checkout_files, is_checkout
from .starter_files import Draft, sheet_and_toml, starter_files
from .starter_labels import column_values, is_blank, read_labels
from .starter_options import find_options
from .starter_shapes import find_shape
from .starter_source import passed_over, source_notes, source_settings, without_notes_on_files
from .toml_text import toml_assignments

_TARGET_NAMES = (
    *("label", "target", "answer", "output", "class", "category", "summary", "response"),
    *("answers", "answerkey", "correct"),
)
_RATIONALE = re.compile(r"(?i)rationale|explanation|solution")
_FILE_METADATA = re.compile(
    r"(?i)version|name|description|canary|licen[cs]e|preferred_score|split|.*_prefix"
)
_IDENTIFIER = re.compile(r"(?i)(.*[_ ])?(id|idx|index|uid|uuid|url)|unnamed.*|")
_JINJA_WORDS = {
    *("and", "or", "not", "in", "is", "if", "else"),
    *("true", "false", "none", "self", "loop", "answer_choices"),
}


@dataclass(frozen=True)
class Starter(Result):
    sheet: Path
    dataset: str
    files: list[Path]
    splits: list[str]
    inputs: list[str]
    target: str
    choices: list[str] = field(default_factory=list)
    # The columns that hold each question's options.
    options: list[str] = field(default_factory=list)
    # Training rows without a target, which the templates skip.
    unlabelled: int = 0
    shape: str | None = None
    # The keys that say how the files are read.
    settings: dict[str, Any] = field(default_factory=dict)
    # The columns, and the files of a folder, that no task reads.
    unused: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return f"{self.dataset} in {self.sheet}"


@without_notes_on_files()
def write_starter(
    data: Path,
    folder: Path,
    validation: Path | None = None,
    target: str | None = None,
    inputs: Sequence[str] = (),
    **keys: Any,
) -> Starter:
    """Writes a first experiment for `data` into `folder`. It never overwrites a file.

    `keys` are settings of the source, such as `rows_at`.
    """
    if data.resolve().name == "tasks" and (data.resolve().parent / "splits/default").is_dir():
        data = data.resolve().parent
    name, sheet = _dataset_name(data), folder / SHEET_NAME
    cell = _source_cell(data, validation, folder)
    places = [data, validation] if validation else [data]
    for path in places:
        if not path.exists():
            raise ExperimentError(f"{path}: there is no such file or folder. Check the path.")
    given = {key: value for key, value in keys.items() if value or value is False}
    if is_checkout(data):
        if target or inputs or given:
            raise ExperimentError(f"{data} holds task files, which need no options. Remove them.")
        contents, notes = checkout_files(data, folder, partial(_relative, folder=folder))
        columns, splits = ["Definition", "input"], ["train", "test"]
        files = _write(contents)
        return Starter(sheet, name, files, splits, columns, "output", shape=SHAPE, notes=notes)

    # `folder` may not exist yet, so the rows are read by their paths from here.
    places = [Path.cwd() / _relative(path, Path()) for path in places]
    settings, opened = _open(name, _source_cell(data, validation, Path()), places, given)
    rows = opened.get("train", next(iter(opened.values())))
    if not len(rows):
        raise ExperimentError(f"{data}: it has no rows. Add some first.")
    evaluated = [*opened] != ["train"]
    starter = partial(
        Starter,
        sheet,
        name,
        splits=[*opened],
        settings=settings,
        passed_over=passed_over(places[0]),
    )
    notes = source_notes(data, [*opened], settings)
    found, misfit = (None, "") if target or inputs else find_shape(rows)
    if found:
        contents = sheet_and_toml(
            name, cell, evaluated, toml_assignments({"shape": found.name, **settings}), folder
        )
        return starter(
            files=_write(contents),
            inputs=found.inputs,
            target=found.target,
            shape=found.name,
            unused=[c for c in rows.columns if c not in (*found.inputs, found.target)],
            notes=notes + found.notes,
        )

    target = _choose_target(data, rows, [*opened.values()], target, misfit)
    variables = _variables(rows)
    labels = read_labels(opened, target, variables[target])
    options = find_options(
        [rows, *(r for r in opened.values() if r is not rows)], target, variables
    )
    option_columns = options.columns if options else []
    if target in (named := [*dict.fromkeys(_find_column(data, c, rows.columns) for c in inputs)]):
        raise ExperimentError(
            f"{data}: {target!r} is the target. Name another column as {option('input')}."
        )
    if not named and isinstance(next(column_values(rows, "question"), None), dict):
        raise ExperimentError(
            f"{data}: question is an object. Make its fields columns with "
            f"{option('rows_at', 'question')}, or name the columns to show with {option('input')}."
        )
    strict = bool(options or settings.keys() - {"worksheet", "quoting"})
    chosen = named or _text_columns(rows, target, strict)
    chosen = [column for column in chosen if column not in option_columns]
    if not (chosen or options):
        raise ExperimentError(
            f"{data}: no column of text is left as input. Name one with {option('input')}."
        )
    draft = Draft(
        dataset=name,
        source=cell,
        evaluated=evaluated,
        inputs=chosen,
        target=target,
        variables=variables,
        labels=labels,
        options=options,
        settings=settings,
    )
    notes += [*filter(None, [labels.note]), *(options.notes if options else ())]
    if not named and (telling := next(filter(_RATIONALE.fullmatch, chosen), None)):
        notes.append(
            f"{telling} may give the answer away. If so, name the others with {option('input')}."
        )
    return starter(
        files=_write(starter_files(draft, folder)),
        inputs=chosen,
        target=target,
        choices=[] if options else labels.choices,
        options=option_columns,
        unlabelled=labels.unlabelled_training_rows,
        unused=[c for c in rows.columns if c not in (*chosen, *option_columns, target)],
        notes=notes,
    )


def _open(
    name: str, cell: str, places: list[Path], given: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Rows]]:
    """The source's keys, and the rows of each split."""
    try:
        settings = source_settings(places, Section("init", given).checked(SOURCE_KEYS))
        source = describe_source(name, None, cell, Path.cwd(), settings)
        return settings, {split: source.open(split) for split in source.splits()}
    except AmbiguousFileError as error:
        names = f"{option('columns', 'a,b,c')} with the name of each column"
        fix = option("rows_at") if error.key == "rows_at" else names
        raise ExperimentError(f"{error} For init, {fix} settles it.") from None


def _write(contents: dict[Path, str]) -> list[Path]:
    # An earlier experiment is not replaced either, since its files are there to be edited.
    if taken := next(filter(Path.exists, contents), None):
        raise OverwriteGuard().refusal(taken, "exists already")
    for path in contents:
        OverwriteGuard().check(path, is_ours=False)
    for path, text in contents.items():
        with atomic_path(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return list(contents)


def _dataset_name(data: Path) -> str:
    """The file's name or, for one that is named after its split, the folder's."""
    stem = data.resolve().name.split(".")[0]
    is_saved_split = stem in ("validation", "test") and (data / "state.json").exists()
    name = data.resolve().parent.name if stem.lower() == "train" or is_saved_split else stem
    return re.sub(r"\W+", "_", name).strip("_") or "data"


def _relative(path: Path, folder: Path) -> str:
    # "./" keeps a spreadsheet from taking a name that starts with = or + for a formula.
    text = Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return text if text.startswith("..") else f"./{text}"


def _source_cell(data: Path, validation: Path | None, folder: Path) -> str:
    if not validation:
        return _relative(data, folder)
    if data.is_dir():
        raise ExperimentError(f"{data} is a folder of splits. Put the validation file in it.")
    return f"train={_relative(data, folder)};validation={_relative(validation, folder)}"


def _choose_target(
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


def _text_columns(rows: Rows, target: str, strict: bool) -> list[str]:
    """The columns to use as input.

    `strict` also leaves out worked answers and the file's metadata, and puts the question last.
    """
    # Such as `label_text`, which would give the answer away.
    like_target = [_variable(target) + ending for ending in ("", "_text", "_name", "_str")]
    columns = [
        column.name
        for column in rows.read(0, 1).schema
        if _holds_text(rows, column)
        and _variable(column.name) not in like_target
        and not _IDENTIFIER.fullmatch(column.name)
    ]
    if not strict:
        return columns

    def describes_file(column: str) -> bool:
        first, values = next(column_values(rows, column)), column_values(rows, column)
        return bool(_FILE_METADATA.fullmatch(column)) and all(value == first for value in values)

    kept = (c for c in columns if not _RATIONALE.fullmatch(c) and not describes_file(c))
    return sorted(kept, key=lambda column: _variable(column) in ("question", "stem"))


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


def _variables(rows: Rows) -> dict[str, str]:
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
