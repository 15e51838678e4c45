"""Rows that hold one input and one target: Alpaca's, and text that is already rendered."""

from collections.abc import Mapping
from typing import Any

from .messages import MalformedError

# P3 comes first, since its `inputs` and `targets` are token ids.
PAIR_COLUMNS = (
    ("inputs_pretokenized", "targets_pretokenized"),
    ("prompt", "completion"),
    ("inputs", "targets"),
)
# Why a row is dropped.
MALFORMED_PAIRS = {
    "no_input": "The row's input is missing or empty.",
    "no_target": "The row's target is missing or empty.",
    "field_not_text": "A field holds something other than text, such as a list or an object.",
}


def read_alpaca(row: Mapping[str, Any]) -> tuple[str, str]:
    parts = (text_of(row.get("instruction")), text_of(row.get("input")))
    return _with_input("\n\n".join(filter(str.strip, parts)), text_of(row.get("output")))


def read_pair(row: Mapping[str, Any]) -> tuple[str, str]:
    for inputs, target in PAIR_COLUMNS:
        if row.get(inputs) is not None and target in row:
            return _with_input(text_of(row[inputs]), text_of(row[target]))
    raise MalformedError("no_input")


def text_of(value: Any) -> str:
    """Numbers count as text, since a table's column of digits is read as numbers."""
    if value is None:
        return ""
    if not isinstance(value, str | int | float):
        raise MalformedError("field_not_text")
    return str(value)


def _with_input(inputs: str, target: str) -> tuple[str, str]:
    if not inputs.strip():
        raise MalformedError("no_input")
    return inputs, target
