"""The text of a first experiment: its sheet, its TOML file and templates to improve on."""

import csv
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..prompts.library import DEFAULT_FOLDER
from ..prompts.template_files import FILE_NAME
from .files import SHEET_NAME
from .starter_labels import Labels


@dataclass(frozen=True)
class Draft:
    """What the data says of the experiment to write."""

    dataset: str
    source: str
    evaluated: bool
    inputs: list[str]
    target: str
    # Each column's name in the templates.
    variables: dict[str, str]
    with_nulls: set[str]
    labels: Labels


def starter_files(draft: Draft, folder: Path) -> dict[Path, str]:
    sheet = folder / SHEET_NAME
    names = {column: draft.variables[column] for column in (*draft.inputs, draft.target)}
    renames = [f"rename.{_quoted(a)} = {_quoted(b)}" for a, b in names.items() if a != b]
    toml = _toml(draft.dataset, draft.evaluated, renames, ranked=bool(draft.labels.choices))
    return {
        sheet: _sheet(draft.dataset, draft.source, draft.evaluated),
        sheet.with_suffix(".toml"): toml,
        folder / DEFAULT_FOLDER / draft.dataset / FILE_NAME: _yaml(_templates(draft)),
    }


def shape_files(
    dataset: str, source: str, evaluated: bool, shape: str, folder: Path
) -> dict[Path, str]:
    """For rows that need no template."""
    sheet = folder / SHEET_NAME
    return {
        sheet: _sheet(dataset, source, evaluated),
        sheet.with_suffix(".toml"): _toml(dataset, evaluated, [f"shape = {_quoted(shape)}"]),
    }


def _literal(text: str) -> str:
    """Jinja that prints `text`, which comes from the data and must not be run."""
    return text if re.fullmatch(r"[^{}%#\n]*", text) else f"{{{{ {text!a} }}}}"


def _templates(draft: Draft) -> list[dict[str, Any]]:
    def words(column: str) -> str:
        return draft.variables[column].replace("_", " ")

    def printed(column: str, nullable: bool) -> str:
        """Jinja would print a missing value as "None"."""
        name = draft.variables[column]
        return f'{{{{ "" if {name} is none else {name} }}}}' if nullable else f"{{{{ {name} }}}}"

    target, labels = draft.target, draft.labels
    fields = "\n".join(
        f"{words(column).capitalize()}: {printed(column, column in draft.with_nulls)}"
        for column in draft.inputs
    )
    asked = words(target)
    if not labels.choices:
        answer = printed(target, nullable="is not none" not in labels.condition)
        questions = {
            "complete": f"{fields}\n{asked.capitalize()}:",
            "request": f"Write the {asked}.\n{fields}",
        }
        shared: dict[str, Any] = {"metrics": ["Squad", "ROUGE"]}
    else:
        answer = f"{{{{ answer_choices[{labels.position}] }}}}"
        listed = '{{ answer_choices | join(", ") }}'
        questions = {
            "question": f"{fields}\nWhat is the {asked}?",
            "with_choices": f"Choose the {asked} from: {listed}.\n{fields}",
        }
        shared = {"answer_choices": " ||| ".join(map(_literal, labels.choices))}

    def jinja(question: str) -> str:
        if not labels.condition:
            return f"{question} ||| {answer}\n"
        start, end = f"{{% if {labels.condition} %}}", "{% endif %}"
        if labels.unlabelled_training_rows:
            return f"{start}\n{question} ||| {answer}\n{end}\n"
        # A test split without labels keeps its rows, for a model to answer.
        return f"{question} ||| {start}{answer}{end}\n"

    return [{"name": name, "jinja": jinja(text), **shared} for name, text in questions.items()]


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


def _sheet(dataset: str, source: str, evaluated: bool) -> str:
    text, groups = io.StringIO(), "train;eval" if evaluated else "train"
    rows = [("dataset", "groups", "source"), (dataset, groups, source)]
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _toml(dataset: str, evaluated: bool, settings: list[str], *, ranked: bool = False) -> str:
    lines = ['vocabulary = "t5"', 'templates = ["templates"]']
    lines += ["field_limit = 0  # Long fields stay whole. T0 cut them at 2,048 characters."]
    lines += ["", "[mixtures.train]", 'groups = ["train"]', 'rate = "capped"']
    if evaluated:
        lines += ["", "[mixtures.eval]", 'groups = ["eval"]', 'rate = "examples"']
        lines += ['form = "score_eval"'] if ranked else []
    if settings:
        lines += ["", f"[datasets.{_quoted(dataset)}]", *settings]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    # TOML's strings are JSON's, except that they escape DEL too.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
