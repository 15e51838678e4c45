"""Opens a data file, decides how it is to be read, and writes the experiment."""

import csv
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from ...experiment.files import SHEET_NAME
from ...prompts.library import DEFAULT_FOLDER
from ...prompts.library.files import FILE_NAME
from ...sources import SOURCE_KEYS, AmbiguousFileError, Rows, describe_source
from ...sources.formats.tables import read_table
from ...sources.layout import files_at, passed_over, suffix_of
from ...system.errors import ExperimentError, first_few, option
from ...system.files import atomic_path
from ...system.overwriting import OverwriteGuard
from ...system.results import Result
from ...system.toml_file import Section
from .checkout import SHAPE, is_checkout, read_checkout
from .columns import choose_inputs, choose_target, variables_of
from .labels import read_labels
from .options import find_options
from .shapes import find_shape
from .templates import templates_text

_TOP = 'vocabulary = "t5"\ntemplates = ["templates"]\n\n'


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
        lines, toml, notes = read_checkout(data, partial(_relative, folder=folder))
        columns, splits = ["Definition", "input"], ["train", "test"]
        files = _write(sheet, lines, toml)
        return Starter(sheet, name, files, splits, columns, "output", shape=SHAPE, notes=notes)

    # `folder` may not exist yet, so the rows are read by their paths from here.
    settings, opened = _open(name, _source_cell(data, validation, Path()), places, given)
    rows = opened.get("train", next(iter(opened.values())))
    if not len(rows):
        raise ExperimentError(f"{data}: it has no rows. Add some first.")
    evaluated = [*opened] != ["train"]
    lines = [{"dataset": name, "groups": "train;eval" if evaluated else "train", "source": cell}]
    notes = []
    if "train" not in opened:
        notes.append(f"No split is called train, only {first_few([*opened])}. Training needs one.")
    unread = passed_over(Path.cwd() / _relative(data, Path()))
    starter = partial(Starter, sheet, name, splits=[*opened], settings=settings, passed_over=unread)
    found, misfit = (None, "") if target or inputs else find_shape(rows)
    if found:
        return starter(
            files=_write(sheet, lines, _toml(name, {"shape": found.name, **settings}, evaluated)),
            inputs=found.inputs,
            target=found.target,
            shape=found.name,
            unused=[c for c in rows.columns if c not in (*found.inputs, found.target)],
            notes=notes,
        )

    target = choose_target(data, rows, [*opened.values()], target, misfit)
    variables = variables_of(rows)
    labels = read_labels(opened, target, variables[target])
    others = (each for each in opened.values() if each is not rows)
    options = find_options([rows, *others], target, variables)
    option_columns = options.columns if options else []
    chosen = choose_inputs(data, rows, target, inputs, option_columns)
    notes += [*filter(None, [labels.note]), *(options.notes if options else ())]

    used = (*chosen, *option_columns, target)
    rename = {column: variables[column] for column in used if variables[column] != column}
    more = {"references": labels.references, "rename": rename}
    table = settings | {key: value for key, value in more.items() if value}
    toml = _toml(name, table, evaluated, bool(options.position if options else labels.choices))
    text = templates_text([variables[c] for c in chosen], variables[target], labels, options)
    return starter(
        files=_write(sheet, lines, toml, (folder / DEFAULT_FOLDER / name / FILE_NAME, text)),
        inputs=chosen,
        target=target,
        choices=[] if options else labels.choices,
        options=option_columns,
        unlabelled=labels.unlabelled_training_rows,
        unused=[column for column in rows.columns if column not in used],
        notes=notes,
    )


def _toml(name: str, table: dict[str, Any], evaluated: bool, ranked: bool = False) -> str:
    mixtures: dict[str, Any] = {"train": {"groups": ["train"]}}
    if evaluated:
        mixtures["eval"] = {"groups": ["eval"], **({"form": "score_eval"} if ranked else {})}
    return tomlkit.dumps({"mixtures": mixtures, **({"datasets": {name: table}} if table else {})})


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


def _write(
    sheet: Path, lines: list[dict[str, Any]], toml: str, *more: tuple[Path, str]
) -> list[Path]:
    writer = csv.DictWriter(table := io.StringIO(), list(lines[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    contents = {sheet: table.getvalue(), sheet.with_suffix(".toml"): _TOP + toml, **dict(more)}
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
