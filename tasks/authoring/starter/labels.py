"""Inspects the target column for `init`: its classes, and its missing values."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ...sources import Rows
from ...sources.json_columns import python_values
from ...system.errors import ExperimentError, option

_BATCH_ROWS = 2**14
_FIRST_ROWS = 100
_MOST_CLASSES = 30
_LONGEST_CLASS = 40
# A list in such a column holds alternative answers. In others, such as `labels`, the whole list is
# the answer.
_ALTERNATIVES = re.compile(r"(.*_)?(answer|output|target|reference|response)s?|aliases")


@dataclass(frozen=True)
class LabelColumn:
    # Empty unless the target has a few short values that repeat.
    choices: list[str]
    # Jinja for the position of a row's label among the choices.
    position: str
    # Jinja that is true of a row with a label. Empty if all rows have one.
    condition: str
    unlabelled_training_rows: int
    # For a column of lists or objects: Jinja for the target, Jinja for all right answers, and a
    # note that explains them to the user.
    answer: str = ""
    references: str = ""
    note: str = ""


def read_labels(splits: dict[str, Rows], column: str, variable: str) -> LabelColumn:
    """`variable` is the column's name in the templates."""
    names = next(iter(splits.values())).class_names.get(column)
    found: Counter[Any] | None = Counter()
    tests, unlabelled = set(), 0
    for split, rows in splits.items():
        for value in column_values(rows, column):
            if isinstance(value, list | dict):
                return _nested_labels(splits, column, variable)
            if test := _test_that_fails(value, bool(names)):
                tests.add(test)
                unlabelled += split == "train"
            elif found is not None:
                found[value] += 1
                if found[value] == 1 and len(set(map(_folded, found))) > _MOST_CLASSES:
                    found = None
    if any(column not in rows.columns for rows in splits.values()):
        tests.add("is defined")
    condition = " and ".join(f"{variable} {test.format(variable)}" for test in sorted(tests))
    if names:
        return LabelColumn(list(names), variable, condition, unlabelled)
    choices, position = _classes(found or Counter(), variable)
    repeats = 1 < len(choices) < sum(map(len, splits.values()))
    if not repeats or any(len(text) > _LONGEST_CLASS or "|" in text for text in choices):
        choices = []
    return LabelColumn(choices, position, condition, unlabelled)


def column_values(rows: Rows, column: str) -> Iterator[Any]:
    for start in range(0, len(rows) if column in rows.columns else 0, _BATCH_ROWS):
        values = rows.read(start, start + _BATCH_ROWS, [column])[column]
        yield from python_values(values, lambda _: column)


def first_value(rows: Rows, column: str) -> Any:
    """The first that is not blank, among the first rows."""
    first = column_values(rows.first(_FIRST_ROWS), column)
    return next((value for value in first if not is_blank(value)), None)


def is_blank(value: Any) -> bool:
    return value in ([], {}) or _test_that_fails(value, False) is not None


def _nested_labels(splits: dict[str, Rows], column: str, variable: str) -> LabelColumn:
    forms, empty = set(), Counter[str]()
    for split, rows in splits.items():
        empty[split] = 0 if column in rows.columns else len(rows)
        for number, value in enumerate(column_values(rows, column)):
            if is_blank(value) or (isinstance(value, dict) and value.get("text") == []):
                empty[split] += 1
                continue
            forms.add(_form(value))
            if "" in forms or (len(forms) > 1 and forms != {"plain", "list"}):
                raise ExperimentError(
                    f"The column {column!r} holds lists or objects, as in row {number}, whose "
                    f"answer is not clear. Name another column with {option('target')}, or write "
                    "the template yourself."
                )
    inner = f'{variable}["text"]'
    listed = {
        "list": variable,
        "list of texts": f'({variable} | map(attribute="text") | list)',
        "texts": inner,
        "text": f"[{inner}]",
    }.get(
        next(iter(forms)) if len(forms) == 1 else "",
        f"([{variable}] if {variable} is string or {variable} is number else {variable})",
    )
    tests = [variable if "plain" not in forms else f"({variable} or {variable} == 0)"]
    condition = " and ".join(tests + [inner] * ("texts" in forms)) if empty.total() else ""
    labels = LabelColumn([], "", condition, empty["train"])
    if forms == {"text"}:
        return replace(labels, answer=inner)
    if forms <= {"plain", "list"} and not _ALTERNATIVES.fullmatch(variable):
        note = f"Where {column} is a list, the target is all of it, joined by commas."
        return replace(labels, answer=f'{listed} | join(", ")', note=note)
    return replace(
        labels,
        answer=f"{listed}[0]",
        references=f"{{{{ {listed} | join('|||') }}}}".replace('"', "'"),
        note=f"The target is the first of {column}. In scoring, each of them is right.",
    )


def _form(value: Any) -> str:
    """How a value holds its answers, such as "list" or "text". Empty if that is not clear."""
    if isinstance(value, dict):
        inner = _form(value["text"]) if value.get("text") is not None else ""
        return {"plain": "text", "list": "texts"}.get(inner, "")
    if isinstance(value, list):
        inner = " or ".join(set(map(_form, value)))
        return {"plain": "list", "text": "list of texts"}.get(inner, "")
    return "plain"


def _test_that_fails(value: Any, is_class_number: bool) -> str | None:
    """If `value` means "no label", a Jinja test that it fails and that real labels pass."""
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
