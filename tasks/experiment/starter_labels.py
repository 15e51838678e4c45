"""What a first experiment's templates must know of the target: its classes and its gaps."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from ..errors import ExperimentError
from ..sources import Rows
from ..sources.json_columns import holds_json, python_values

BATCH_ROWS = 2**14
_MOST_CLASSES = 30
_LONGEST_CLASS = 40


@dataclass(frozen=True)
class Labels:
    # Empty unless the target has a few short values that repeat.
    choices: list[str]
    # Jinja for the position of a row's label among the choices.
    position: str
    # Jinja that is true of a row with a label. Empty if all rows have one.
    condition: str
    unlabelled_training_rows: int


def read_labels(splits: dict[str, Rows], column: str, variable: str) -> Labels:
    """`variable` is the column's name in the templates."""
    names = next(iter(splits.values())).class_names.get(column)
    found: Counter[Any] | None = Counter()
    tests, unlabelled = set(), 0
    for split, rows in splits.items():
        for value, count in _value_counts(rows, column):
            if test := _test_that_fails(value, bool(names)):
                tests.add(test)
                unlabelled += count if split == "train" else 0
            elif found is not None:
                found[value] += count
                if found[value] == count and len(set(map(_folded, found))) > _MOST_CLASSES:
                    found = None
    if any(column not in rows.columns for rows in splits.values()):
        tests.add("is defined")
    condition = " and ".join(f"{variable} {test.format(variable)}" for test in sorted(tests))
    if names:
        return Labels(list(names), variable, condition, unlabelled)
    choices, position = _classes(found or Counter(), variable)
    repeats = 1 < len(choices) < sum(map(len, splits.values()))
    if not repeats or any(len(text) > _LONGEST_CLASS or "|" in text for text in choices):
        choices = []
    return Labels(choices, position, condition, unlabelled)


def _value_counts(rows: Rows, column: str) -> Iterator[tuple[Any, int]]:
    """A value may come again, for a later batch."""
    for start in range(0, len(rows) if column in rows.columns else 0, BATCH_ROWS):
        values = rows.read(start, start + BATCH_ROWS, [column])[column]
        if not holds_json(values.type):
            counts = pc.value_counts(values).flatten()
            yield from zip(*(field.to_pylist() for field in counts), strict=True)
            continue
        for number, value in enumerate(python_values(values, lambda _: column), start):
            if isinstance(value, list | dict):
                raise ExperimentError(
                    f"The column {column!r} holds lists or objects, as in row {number}. Name a "
                    "column of plain values with --target, or write the template yourself."
                )
            yield value, 1


def _test_that_fails(value: Any, is_class_number: bool) -> str | None:
    """For a value that stands for no label, the Jinja test that tells it from a label."""
    if value is None:
        return "is not none"
    if isinstance(value, str) and not value.strip():
        return "| trim"
    if isinstance(value, float) and math.isnan(value):
        return "== {}"
    return "!= -1" if is_class_number and value == -1 else None


def _classes(found: Counter[Any], variable: str) -> tuple[list[str], str]:
    """The choices, and Jinja for a label's position among them."""
    if all(isinstance(value, int | float) and math.isfinite(value) for value in found):
        stored = sorted(found)
        choices = [str(value).removesuffix(".0") for value in stored]
        if stored == list(range(len(stored))):
            return choices, variable
    else:
        usual: dict[str, str] = {}
        for value, _ in found.most_common():
            usual.setdefault(_folded(value), str(value).strip())
        stored = choices = sorted(usual.values(), key=_numbers_first)
        if found.keys() != set(choices):
            stored, variable = list(map(_folded, choices)), f"{variable} | trim | lower"
    # A lookup by position, unlike one by text, still holds when the choices are reworded.
    return choices, f"{json.dumps(stored, ensure_ascii=False)}.index({variable})"


def _folded(value: Any) -> str:
    """As Jinja's `trim | lower`."""
    return str(value).strip().lower()


def _numbers_first(text: str) -> tuple[float, str]:
    is_number = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return float(text) if is_number else math.inf, text
