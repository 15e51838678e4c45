"""Opens a data file, decides how it is to be read, and writes the experiment."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import ExperimentError, option
from ...experiment.files import SHEET_NAME
from ...files import atomic_path
from ...overwriting import OverwriteGuard
from ...results import Result
from ...sources import SOURCE_KEYS, AmbiguousFileError, Rows, describe_source
from ...toml_file import Section
from ..toml_text import toml_assignments
from .checkout import SHAPE, checkout_files, is_checkout
from .columns import RATIONALE, choose_target, find_column, text_columns, variables_of
from .files import Draft, sheet_and_toml, starter_files
from .labels import column_values, read_labels
from .options import find_options
from .shapes import find_shape
from .source import passed_over, source_notes, source_settings, without_notes_on_files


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

    target = choose_target(data, rows, [*opened.values()], target, misfit)
    variables = variables_of(rows)
    labels = read_labels(opened, target, variables[target])
    options = find_options(
        [rows, *(r for r in opened.values() if r is not rows)], target, variables
    )
    option_columns = options.columns if options else []
    if target in (named := [*dict.fromkeys(find_column(data, c, rows.columns) for c in inputs)]):
        raise ExperimentError(
            f"{data}: {target!r} is the target. Name another column as {option('input')}."
        )
    if not named and isinstance(next(column_values(rows, "question"), None), dict):
        raise ExperimentError(
            f"{data}: question is an object. Make its fields columns with "
            f"{option('rows_at', 'question')}, or name the columns to show with {option('input')}."
        )
    strict = bool(options or settings.keys() - {"worksheet", "quoting"})
    chosen = named or text_columns(rows, target, strict)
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
    if not named and (telling := next(filter(RATIONALE.fullmatch, chosen), None)):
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
