"""Two first templates, for the user to improve on."""

import re
from string import ascii_uppercase
from typing import Any

from ..template_text import yaml_text
from .labels import LabelColumn
from .options import Options

_HINT = "# A start: reword these and add more. ||| separates the input from the target.\n"


def _literal(text: str) -> str:
    """Jinja that prints `text`, which comes from the data and must not be run."""
    return text if re.fullmatch(r"[^{}%#\n]*", text) else f"{{{{ {text!a} }}}}"


def templates_text(
    inputs: list[str], target: str, labels: LabelColumn, options: Options | None
) -> str:
    """The template file. `inputs` and `target` are the columns' names in Jinja."""
    fields = "\n".join(
        f"{name.replace('_', ' ').capitalize()}: {{{{ {name} }}}}" for name in inputs
    )
    asked = target.replace("_", " ").removesuffix("s" if labels.references else "")
    answer = f"{{{{ {labels.answer or target} }}}}"
    shared: dict[str, Any] = {}
    if options and options.position:
        answer = f"{{{{ answer_choices[{options.position}] }}}}"
        shown = f"{fields}\nOptions:\n{{{{ options }}}}\n".lstrip()
        questions = {
            "letter": f"{shown}Answer with the letter of the right option.",
            "option": f"Choose the right option, and write it out.\n{shown}Answer:",
        }
        choices = f'{{{{ {options.listed} | join("|||") }}}}'
        if options.lettered:  # They get new letters when they are shuffled.
            bare = '{{ option.lstrip("( ")[2:] }}{{ "" if loop.last else "|||" }}'
            choices = f"{{% for option in {options.listed} %}}{bare}{{% endfor %}}"
        shared = {"answer_choices": choices, "options": "letters"}
        shared["shuffle_choices"] = options.are_free
    elif options:
        letter = "" if options.lettered else f'{{{{ "{ascii_uppercase}"[loop.index0] }}}}. '
        lines = f"{{% for option in {options.listed} %}}{letter}{{{{ option }}}}\n{{% endfor %}}"
        shown = f"{fields}\nOptions:\n{lines}".lstrip()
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

    templates = [
        {"name": name, "jinja": jinja(text), **shared}
        | ({"answer": "mark"} if name == "letter" else {})
        for name, text in questions.items()
    ]
    return _HINT + yaml_text({"templates": templates})
