"""The text of a first experiment: its sheet, its TOML file and templates to improve on."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..prompts.library import DEFAULT_FOLDER
from ..prompts.template_files import FILE_NAME
from .files import SHEET_NAME
from .starter_labels import Labels
from .starter_options import Options
from .toml_text import toml_assignments, toml_value


@dataclass(frozen=True)
class Draft:
    """What was learned from the data, and is needed to write the experiment."""

    dataset: str
    source: str
    evaluated: bool
    inputs: list[str]
    target: str
    # Each column's name in the templates.
    variables: dict[str, str]
    with_nulls: set[str]
    labels: Labels
    options: Options | None
    # How the source is read, such as `rows_at`.
    settings: Mapping[str, Any]


def starter_files(draft: Draft, folder: Path) -> dict[Path, str]:
    sheet = folder / SHEET_NAME
    options, labels = draft.options, draft.labels
    used = (*draft.inputs, *(options.columns if options else ()), draft.target)
    names = {column: draft.variables[column] for column in used}
    references = {"references": labels.references} if labels.references else {}
    lines = toml_assignments({**draft.settings, **references})
    lines += (f"rename.{toml_value(a)} = {toml_value(b)}" for a, b in names.items() if a != b)
    ranked = bool(options.position if options else labels.choices)
    toml = _toml(draft.dataset, draft.evaluated, lines, ranked=ranked)
    return {
        sheet: _sheet(draft.dataset, draft.source, draft.evaluated),
        sheet.with_suffix(".toml"): toml,
        folder / DEFAULT_FOLDER / draft.dataset / FILE_NAME: _yaml(_templates(draft)),
    }


def shape_files(
    dataset: str, source: str, evaluated: bool, settings: Mapping[str, Any], folder: Path
) -> dict[Path, str]:
    """The sheet and TOML file for rows of a known shape, which need no template."""
    sheet = folder / SHEET_NAME
    return {
        sheet: _sheet(dataset, source, evaluated),
        sheet.with_suffix(".toml"): _toml(dataset, evaluated, toml_assignments(settings)),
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
    asked = words(target).removesuffix("s") if labels.references else words(target)
    answer = printed(target, nullable="is not none" not in labels.condition)
    answer = f"{{{{ {labels.answer} }}}}" if labels.answer else answer
    shared: dict[str, Any]
    own: dict[str, dict[str, str]] = {}
    if options := draft.options:
        letter = "" if options.lettered else f'{{{{ "{options.letters}"[loop.index0] }}}}. '
        lines = f"{{% for option in {options.listed} %}}{letter}{{{{ option }}}}\n{{% endfor %}}"
        shown = f"{fields}\nOptions:\n{lines}".lstrip()
        if options.position:
            answer = f"{{{{ answer_choices[{options.position}] }}}}"
            questions = {
                "letter": f"{shown}Answer with the letter of the right option.",
                "option": f"Choose the right option, and write it out.\n{shown}Answer:",
            }
            letters = f'"{options.letters}"[:{options.listed} | length]'
            own = {
                name: {"answer_choices": f'{{{{ {choices} | join("|||") }}}}'}
                for name, choices in (("letter", letters), ("option", options.listed))
            }
            shared = {}
        else:
            questions = {
                "complete": f"{shown}Answer:",
                "request": f"{shown}Which of the options are right?",
            }
            shared = {"metrics": ["exact_match"]}
    elif not labels.choices:
        questions = {
            "complete": f"{fields}\n{asked.capitalize()}:",
            "request": f"Write the {asked}.\n{fields}",
        }
        shared = {"metrics": ["Squad", "ROUGE"]}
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

    return [
        {"name": name, "jinja": jinja(text), **shared, **own.get(name, {})}
        for name, text in questions.items()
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


def _sheet(dataset: str, source: str, evaluated: bool) -> str:
    groups = "train;eval" if evaluated else "train"
    return csv_text([("dataset", "groups", "source"), (dataset, groups, source)])


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _toml(dataset: str, evaluated: bool, settings: list[str], *, ranked: bool = False) -> str:
    lines = ['vocabulary = "t5"', 'templates = ["templates"]']
    lines += ["", "[mixtures.train]", 'groups = ["train"]']
    if evaluated:
        lines += ["", "[mixtures.eval]", 'groups = ["eval"]', 'rate = "examples"']
        lines += ['form = "score_eval"'] if ranked else []
    return "\n".join([*lines, "", dataset_table(dataset, settings)] if settings else [*lines, ""])


def dataset_table(dataset: str, settings: list[str]) -> str:
    return "\n".join([f"[datasets.{toml_value(dataset)}]", *settings, ""])
