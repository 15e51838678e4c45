"""The text of a first experiment: its sheet, its TOML file and templates to improve on."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...experiment.files import SHEET_NAME
from ...prompts.library import DEFAULT_FOLDER
from ...prompts.library.files import FILE_NAME
from ..template_text import yaml_text
from ..toml_text import toml_assignments, toml_value
from .labels import Labels
from .options import Options

_HINT = "# A start: reword these and add more. ||| separates the input from the target.\n"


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
    labels: Labels
    options: Options | None
    # How the source is read, such as `rows_at`.
    settings: Mapping[str, Any]


def starter_files(draft: Draft, folder: Path) -> dict[Path, str]:
    options, labels = draft.options, draft.labels
    used = (*draft.inputs, *(options.columns if options else ()), draft.target)
    names = {column: draft.variables[column] for column in used}
    references = {"references": labels.references} if labels.references else {}
    lines = toml_assignments({**draft.settings, **references})
    lines += (f"rename.{toml_value(a)} = {toml_value(b)}" for a, b in names.items() if a != b)
    ranked = bool(options.position if options else labels.choices)
    files = sheet_and_toml(draft.dataset, draft.source, draft.evaluated, lines, folder, ranked)
    templates = _HINT + yaml_text({"templates": _templates(draft)})
    return files | {folder / DEFAULT_FOLDER / draft.dataset / FILE_NAME: templates}


def sheet_and_toml(
    dataset: str,
    source: str,
    evaluated: bool,
    settings: list[str],
    folder: Path,
    ranked: bool = False,
) -> dict[Path, str]:
    """`settings` are the lines of the dataset's table."""
    lines = ['vocabulary = "t5"', 'templates = ["templates"]']
    lines += ["", "[mixtures.train]", 'groups = ["train"]']
    if evaluated:
        lines += ["", "[mixtures.eval]", 'groups = ["eval"]']
        lines += ['form = "score_eval"'] if ranked else []
    lines += ["", dataset_table(dataset, settings)] if settings else [""]
    row = (dataset, "train;eval" if evaluated else "train", source)
    sheet = folder / SHEET_NAME
    return {
        sheet: csv_text([("dataset", "groups", "source"), row]),
        sheet.with_suffix(".toml"): "\n".join(lines),
    }


def _literal(text: str) -> str:
    """Jinja that prints `text`, which comes from the data and must not be run."""
    return text if re.fullmatch(r"[^{}%#\n]*", text) else f"{{{{ {text!a} }}}}"


def _templates(draft: Draft) -> list[dict[str, Any]]:
    def words(column: str) -> str:
        return draft.variables[column].replace("_", " ")

    target, labels = draft.target, draft.labels
    fields = "\n".join(
        f"{words(column).capitalize()}: {{{{ {draft.variables[column]} }}}}"
        for column in draft.inputs
    )
    asked = words(target).removesuffix("s") if labels.references else words(target)
    answer = f"{{{{ {labels.answer or draft.variables[target]} }}}}"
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


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def dataset_table(dataset: str, settings: list[str]) -> str:
    return "\n".join([f"[datasets.{toml_value(dataset)}]", *settings, ""])
