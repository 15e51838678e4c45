"""An instance of a Super-NaturalInstructions task file, worded as Tk-Instruct words it."""

import string
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..fields import Fields
from .turns import MalformedError, RefusedError, text_of

INSTANCE_COLUMNS = ("input", "output")
# For each task, the kinds of examples that it shows and their fields.
_SHOWN = {
    "definition": ((), ()),
    "definition_pos2": (("Positive",), ("input", "output")),
    "definition_pos2_neg2_explanations": (
        ("Positive", "Negative"),
        ("input", "output", "explanation"),
    ),
}
# For each task, the columns that it reads.
TASK_COLUMNS = {
    task: ("Definition", *INSTANCE_COLUMNS, *(f"{kind} Examples" for kind in kinds))
    for task, (kinds, _) in _SHOWN.items()
}
_EXAMPLES_OF_A_KIND = 2
_LABELS = {"input": "Input: ", "output": " Output: ", "explanation": " Explanation: "}


def _task_file_error(cause: str) -> RefusedError:
    """All instances share the definition and the examples, so none is simply dropped."""
    return RefusedError(f"{cause}. Correct the task file")


@dataclass(frozen=True)
class Instance:
    definition: str
    # The examples, already formatted.
    examples: tuple[str, ...]
    input: str

    def text(self) -> str:
        return (
            f"{_sentence('Definition: ', self.definition)}\n\n{''.join(self.examples)}"
            f"Now complete the following example -\n{_sentence('Input: ', self.input)}\nOutput:"
        )

    def fields(self) -> Fields:
        row = {"definition": self.definition, "input": self.input}
        counts = reversed(range(len(self.examples)))
        return Fields(
            row,
            lambda cut: replace(self, examples=(), **cut).text(),
            briefer=[replace(self, examples=self.examples[:count]).text() for count in counts],
            stages=[{"input": self.input}, row],
        )


def read_outputs(row: Mapping[str, Any]) -> list[str]:
    """The references, if any. It raises `MalformedError` for a malformed instance."""
    if row.get("input") is None:
        raise MalformedError("no_input")
    text_of(row["input"])
    written = row.get("output")
    texts = map(text_of, written if isinstance(written, list) else [written])
    return list(filter(str.strip, texts))


def read_instance(row: Mapping[str, Any], task: str) -> Instance:
    definition = row.get("Definition")
    if definition and isinstance(definition, list):
        definition = definition[0]
    if not isinstance(definition, str):
        raise _task_file_error("'Definition' is not a text or a list of texts")
    kinds, fields = _SHOWN[task]
    examples = []
    for kind in kinds:
        listed = row.get(f"{kind} Examples") or []
        if not isinstance(listed, list):
            raise _task_file_error(f"'{kind} Examples' is not a list")
        for number, example in enumerate(listed[:_EXAMPLES_OF_A_KIND], 1):
            examples.append(_example(f"{kind} Example {number}", example, fields))
    return Instance(definition, tuple(examples), text_of(row["input"]))


def _example(title: str, example: Any, fields: tuple[str, ...]) -> str:
    lines = [f" {title} -"]
    for name in fields:
        value = example.get(name) if isinstance(example, dict) else None
        if isinstance(value, str | int | float):
            lines.append(_sentence(_LABELS[name], str(value)))
        elif name != "explanation" or value is not None:
            raise _task_file_error(f"{title} has no text as its {name!r}")
    return "\n".join(lines) + "\n\n"


def _sentence(label: str, value: str) -> str:
    text = label + value.strip()
    return text if text[-1] in string.punctuation else f"{text}."
