"""A first experiment for a data file: its sheet, its TOML file and templates to improve on."""

import csv
import io
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from ..errors import ExperimentError, suggest
from ..sources import Rows, describe_source

_TARGET_NAMES = ("label", "target", "answer", "output", "class", "category", "summary", "response")
_IDENTIFIER = re.compile(r"(?i)(.*[_ ])?(id|idx|index|uid|uuid|url)|unnamed.*|")
_JINJA_WORDS = {
    *("and", "or", "not", "in", "is", "if", "else"),
    *("true", "false", "none", "self", "loop", "answer_choices"),
}
_MOST_CLASSES = 30
_LONGEST_CLASS = 40
_BATCH_ROWS = 2**14


@dataclass(frozen=True)
class Starter:
    sheet: Path
    dataset: str
    inputs: list[str]
    target: str
    choices: list[str]
    splits: list[str]
    files: list[Path]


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
    target, inputs = _choose_columns(data, rows, target, inputs)
    opened = [source.open(split) for split in splits]
    classes = _classes(opened, target)

    renamed = {c: v for c in (*inputs, target) if (v := _variable(c)) != c}
    templates = _templates(inputs, target, classes, _with_nulls(opened, inputs))
    sheet = folder / "experiment.csv"
    contents = {
        sheet: _sheet(name, cell, evaluated=splits != ("train",)),
        sheet.with_suffix(".toml"): _toml(name, renamed, target, classes, splits != ("train",)),
        folder / "templates" / name / "templates.yaml": _yaml(templates),
    }
    for path in filter(Path.exists, contents):
        raise ExperimentError(f"{path} exists already. Name another folder with --out.")
    for path, text in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return Starter(sheet, name, inputs, target, classes.choices, list(splits), list(contents))


@dataclass(frozen=True)
class _Classes:
    choices: list[str]
    # The values as stored, where they are not already positions among the choices.
    stored: list[str]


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
    by_name = {_variable(column): column for column in rows.columns}
    for column in filter(None, (target, *inputs)):
        if _variable(column) not in by_name:
            raise ExperimentError(f"{data}: no column {column!r}. {suggest(column, rows.columns)}")
    if target is None and not (target := next((n for n in _TARGET_NAMES if n in by_name), None)):
        raise ExperimentError(
            f"{data}: cannot tell which of {', '.join(rows.columns[:30])} to predict. "
            "Name it with --target."
        )
    target = by_name[_variable(target)]
    schema = rows.read(0, 1).schema
    if pa.types.is_nested(schema.field(target).type):
        raise ExperimentError(
            f"{data}: the column {target!r} holds lists or objects. Name a column of plain values "
            "with --target, or write the template yourself."
        )
    if _variable(target) in map(_variable, inputs):
        raise ExperimentError(f"{data}: {target!r} is the target. Name another column as --input.")
    # Such as `label_text`, which would give the answer away.
    spelled_out = [f"{_variable(target)}_{ending}" for ending in ("text", "name", "str")]
    chosen = [by_name[_variable(column)] for column in inputs] or [
        column.name
        for column in schema
        if column.type in (pa.string(), pa.large_string())
        and column.name != target
        and _variable(column.name) not in spelled_out
        and not _IDENTIFIER.fullmatch(column.name)
    ]
    if not chosen:
        raise ExperimentError(f"{data}: no column of text is left as input. Name one with --input.")
    return target, chosen


def _classes(splits: list[Rows], target: str) -> _Classes:
    """No choices unless the target has a few short values that repeat."""
    if names := splits[0].class_names.get(target):
        return _Classes(list(names), [])
    found: dict[str, Any] = {}
    for rows in (rows for rows in splits if target in rows.columns):
        for start in range(0, len(rows), _BATCH_ROWS):
            column = rows.read(start, start + _BATCH_ROWS, [target])[target]
            for value in pc.unique(column.drop_null()).to_pylist():
                if text := str(value).strip():
                    found.setdefault(text.casefold(), text if isinstance(value, str) else value)
            if len(found) > _MOST_CLASSES:
                return _Classes([], [])
    values = sorted(found.values(), key=lambda value: (isinstance(value, str), value))
    texts = list(map(str, values))
    repeats = 1 < len(values) < sum(map(len, splits))
    if not repeats or any(len(text) > _LONGEST_CLASS or "|" in text for text in texts):
        return _Classes([], [])
    if values != list(range(len(values))):
        return _Classes(texts, texts)
    return _Classes([text.removesuffix(".0") for text in texts], [])


def _with_nulls(splits: list[Rows], columns: list[str]) -> set[str]:
    found = set()
    for rows in splits:
        present = [column for column in dict.fromkeys(columns) if column in rows.columns]
        for start in range(0, len(rows), _BATCH_ROWS):
            table = rows.read(start, start + _BATCH_ROWS, present)
            found |= {column for column in present if table[column].null_count}
    return found


def _variable(column: str) -> str:
    name = re.sub(r"\W+", "_", column.casefold()).strip("_")
    usable = name.isidentifier() and name not in _JINJA_WORDS
    return name if usable else f"column_{name}"


def _literal(text: str) -> str:
    """Jinja that prints `text`, which comes from the data and must not be run."""
    return text if re.fullmatch(r"[^{}%#\n]*", text) else f"{{{{ {text!a} }}}}"


def _templates(
    inputs: list[str], target: str, classes: _Classes, with_nulls: set[str]
) -> list[dict[str, Any]]:
    def words(column: str) -> str:
        return _variable(column).replace("_", " ")

    def printed(column: str, nullable: bool) -> str:
        """Jinja would print a missing value as "None"."""
        name = _variable(column)
        return f'{{{{ "" if {name} is none else {name} }}}}' if nullable else f"{{{{ {name} }}}}"

    fields = "\n".join(f"{words(c).capitalize()}: {printed(c, c in with_nulls)}" for c in inputs)
    asked, variable = words(target), _variable(target)
    if not classes.choices:
        answer = printed(target, nullable=True)
        questions = {
            "complete": f"{fields}\n{asked.capitalize()}:",
            "request": f"Write the {asked}.\n{fields}",
        }
        shared: dict[str, Any] = {"metrics": ["Squad", "ROUGE"]}
    else:
        answer = f"{{{{ answer_choices[{variable}] }}}}"
        listed = '{{ answer_choices | join(", ") }}'
        questions = {
            "question": f"{fields}\nWhat is the {asked}?",
            "with_choices": f"Choose the {asked} from: {listed}.\n{fields}",
        }
        shared = {"answer_choices": " ||| ".join(map(_literal, classes.choices))}
    return [
        {"name": name, "jinja": f"{question} ||| {answer}\n", **shared}
        for name, question in questions.items()
    ]


def _yaml(templates: list[dict[str, Any]]) -> str:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def as_block(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    Dumper.add_representer(str, as_block)
    text = yaml.dump(
        {"templates": templates}, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=200
    )
    return f"# A start: reword these and add more. ||| separates the input from the target.\n{text}"


def _sheet(name: str, source: str, *, evaluated: bool) -> str:
    text = io.StringIO()
    rows = [("dataset", "groups", "source"), (name, "train;eval" if evaluated else "train", source)]
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _toml(
    name: str, renamed: dict[str, str], target: str, classes: _Classes, evaluated: bool
) -> str:
    def quoted(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    lines = ['vocabulary = "t5"', 'templates = ["templates"]']
    lines += ["", "[mixtures.train]", 'groups = ["train"]', 'rate = "capped"']
    if evaluated:
        lines += ["", "[mixtures.eval]", 'groups = ["eval"]', 'rate = "examples"']
        lines += ['form = "score_eval"'] if classes.choices else []
    settings = [f"rename.{quoted(old)} = {quoted(new)}" for old, new in renamed.items()]
    if classes.stored:
        settings += ["# The labels in the data, in the order of the templates' answer_choices."]
        settings += [f"classes.{quoted(_variable(target))} = {quoted(classes.stored)}"]
    if settings:
        lines += ["", f"[datasets.{quoted(name)}]", *settings]
    return "\n".join(lines) + "\n"
