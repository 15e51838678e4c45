"""Opens a data file, decides how it is to be read, and writes the experiment."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...experiment.files import SHEET_NAME
from ...prompts.library import DEFAULT_FOLDER
from ...prompts.library.files import FILE_NAME
from ...sources import SOURCE_KEYS, AmbiguousFileError, Rows, describe_source
from ...sources.formats.tables import read_table
from ...sources.layout import files_at, passed_over, suffix_of
from ...system.errors import ExperimentError, first_few, option
from ...system.results import Result
from ...system.toml_file import Section
from .checkout import SHAPE, is_checkout, read_checkout
from .columns import choose_inputs, choose_target, split_column, variables_of
from .files import add_to_experiment, write_experiment
from .labels import read_labels
from .options import find_options
from .shapes import find_shape, refuse_transcripts, refuse_trees, turn_column
from .templates import templates_text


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


def write_starter(
    data: Path,
    folder: Path,
    validation: Path | None = None,
    target: str | None = None,
    inputs: Sequence[str] = (),
    name: str | None = None,
    add: bool = False,
    **keys: Any,
) -> Starter:
    """Writes a first experiment for `data` into `folder`, or with `add` adds to the one there.

    `keys` are settings of the source, such as `rows_at`.
    """
    if data.resolve().name == "tasks" and (data.resolve().parent / "splits/default").is_dir():
        data = data.resolve().parent
    name = re.sub(r"\W+", "_", name or _file_name(data)).strip("_") or "data"
    sheet = folder / SHEET_NAME
    write = partial(add_to_experiment if add else write_experiment, sheet)
    cell = _source_cell(data, validation, folder)
    places = [data, validation] if validation else [data]
    for path in places:
        if not path.exists():
            raise ExperimentError(f"{path}: there is no such file or folder. Check the path.")
    given = {key: value for key, value in keys.items() if value or value is False}
    if is_checkout(data):
        if target or inputs or given:
            raise ExperimentError(f"{data} holds task files, which need no options. Remove them.")
        lines, toml, notes = read_checkout(data, partial(_relative, folder=folder))
        columns, splits = ["Definition", "input"], ["train", "test"]
        files = write(lines, toml, {})
        return Starter(sheet, name, files, splits, columns, "output", shape=SHAPE, notes=notes)

    # `folder` may not exist yet, so the rows are read by their paths from here.
    open_splits = partial(_open, name, _source_cell(data, validation, Path()), places)
    settings, opened = open_splits(given)
    if found_keys := _detected_keys(data, _main(opened), "train" in opened, bool(target or inputs)):
        settings, opened = open_splits(given | found_keys)
    rows, evaluated = _main(opened), [*opened] != ["train"]
    lines = [{"dataset": name, "groups": "train;eval" if evaluated else "train", "source": cell}]
    notes = []
    if "train" not in opened:
        notes.append(f"No split is called train, only {first_few([*opened])}. Training needs one.")
    unread = passed_over(Path.cwd() / _relative(data, Path()))
    starter = partial(Starter, sheet, name, splits=[*opened], settings=settings, passed_over=unread)
    columns = [column for column in rows.columns if column != settings.get("split_column")]
    found, misfit = (None, "") if target or inputs else find_shape(rows)
    if found:
        return starter(
            files=write(lines, _toml(name, {"shape": found.name, **settings}, evaluated), {}),
            inputs=found.inputs,
            target=found.target,
            shape=found.name,
            unused=[column for column in columns if column not in (*found.inputs, found.target)],
            notes=notes + found.notes,
        )

    if not (target := choose_target(data, rows, [*opened.values()], target)):
        refuse_transcripts(data, rows)
        raise ExperimentError(
            f"{data}: cannot tell which of {', '.join(columns[:30])} to predict. "
            f"Name it with {option('target')}.{misfit}"
        )
    variables = variables_of(rows)
    labels = read_labels(opened, target, variables[target])
    tables = [rows, *(each for each in opened.values() if each is not rows)]
    options = find_options(tables, target, variables)
    if options and re.search(r"\boptions\b", options.position):
        # In a template that lists its choices, `options` is that list.
        variables[options.columns[0]] = "row_options"
        options = find_options(tables, target, variables)
    option_columns = options.columns if options else []
    chosen = choose_inputs(data, rows, target, inputs, option_columns)
    notes += [*filter(None, [labels.note]), *(options.notes if options else ())]

    used = (*chosen, *option_columns, target)
    rename = {column: variables[column] for column in used if variables[column] != column}
    more = {"references": labels.references, "rename": settings.get("rename", {}) | rename}
    table = settings | {key: value for key, value in more.items() if value}
    toml = _toml(name, table, evaluated, bool(options.position if options else labels.choices))
    text = templates_text([variables[c] for c in chosen], variables[target], labels, options)
    return starter(
        files=write(lines, toml, {folder / DEFAULT_FOLDER / name / FILE_NAME: text}),
        inputs=chosen,
        target=target,
        choices=[] if options else labels.choices,
        options=option_columns,
        unlabelled=labels.unlabelled_training_rows,
        unused=[column for column in columns if column not in used],
        notes=notes,
    )


def _main(opened: dict[str, Rows]) -> Rows:
    return opened.get("train", next(iter(opened.values())))


def _detected_keys(data: Path, rows: Rows, is_train: bool, is_told: bool) -> dict[str, Any]:
    """The settings that the rows call for. `is_told` is whether the user named their columns."""
    if not len(rows):
        raise ExperimentError(f"{data}: it has no rows. Add some first.")
    keys: dict[str, Any] = {}
    if is_train and (column := split_column(rows)):
        keys["split_column"] = column
    if not is_told:
        refuse_trees(data, rows)
        if not find_shape(rows)[0] and (column := turn_column(rows)):
            keys["rename"] = {column: "messages"}
    return keys


def _toml(
    name: str, table: dict[str, Any], evaluated: bool, ranked: bool = False
) -> dict[str, Any]:
    mixtures: dict[str, Any] = {"train": {"groups": ["train"]}}
    if evaluated:
        mixtures["eval"] = {"groups": ["eval"], **({"form": "score_eval"} if ranked else {})}
    return {"mixtures": mixtures, **({"datasets": {name: table}} if table else {})}


def _open(
    name: str, cell: str, places: list[Path], given: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Rows]]:
    """The source's keys, and the rows of each split."""
    try:
        settings = dict(Section("init", given).checked(SOURCE_KEYS))
        if "columns" in settings:
            settings |= _confirmed_header(places, settings["columns"])
        source = describe_source(name, None, cell, Path.cwd(), settings)
        return settings, {split: source.open(split) for split in source.splits()}
    except AmbiguousFileError as error:
        fix = {
            "rows_at": option("rows_at"),
            "worksheet": option("worksheet"),
            "quoting": f"{option('quoting', True)} or {option('quoting', False)}",
        }.get(error.key, f"{option('columns', 'a,b,c')} with the name of each column")
        raise ExperimentError(f"{error} For init, {fix} settles it.") from None


def _confirmed_header(places: list[Path], columns: list[str]) -> dict[str, int]:
    """`header_line`, if `columns` only confirms the files' own header, which looks like data."""
    lines = set()
    for path in (path for place in places for split in files_at(place).values() for path in split):
        if suffix_of(path) in ("csv", "tsv"):
            # With the quoting given, only the first lines are read.
            table = read_table(path, expected=[name.lower() for name in columns], quoting=True)
            lines.add(table.header_line if list(table.header) == columns else 0)
    return {"header_line": lines.pop()} if len(lines) == 1 and 0 not in lines else {}


def _file_name(data: Path) -> str:
    """The file's name or, for one that is named after its split, the folder's."""
    stem = data.resolve().name.split(".")[0]
    is_saved_split = stem in ("validation", "test") and (data / "state.json").exists()
    return data.resolve().parent.name if stem.lower() == "train" or is_saved_split else stem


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
