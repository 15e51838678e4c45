"""Whether rows are multiple-choice questions: where the options are, and how a label names one."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from ...prompts.shapes.turns import SPELLINGS
from ...sources import Rows
from .labels import column_values, first_value, is_blank

_LIST_NAME = re.compile(r"(.*_)?(options|choices|endings|candidates|alternatives)")
_COLUMN_NAME = re.compile(r"(?:(?:option|choice|answer|opt?)_?)?([a-z])|(?:option|choice)_?(\d)")
_AROUND_LETTER = "(). "
_REFERS = re.compile(SPELLINGS["patterns"]["refers_to_options"])
_KEYS = ("text", "label")


@dataclass(frozen=True)
class Options:
    columns: list[str]
    # Jinja for a row's list of options.
    listed: str
    # Whether each option starts with its letter already, as "(A) cat" does.
    lettered: bool
    # Jinja for the position of the right one. Empty unless each label names exactly one.
    position: str
    # Whether they may come in any order. They may not if one speaks of the others.
    are_free: bool
    notes: list[str]


def find_options(splits: list[Rows], target: str, variables: dict[str, str]) -> Options | None:
    others = {name: column for column, name in variables.items() if column != target}
    for name in filter(_LIST_NAME.fullmatch, others):
        first = first_value(splits[0], others[name])
        listed = marked = name
        if isinstance(first, dict):
            listed, marked = (f'{name}["{key}"]' for key in _KEYS)
        elif isinstance(first, list) and isinstance(first[0], dict):
            listed, marked = (f'({name} | map(attribute="{key}") | list)' for key in _KEYS)
        rows = (
            (label, *_texts_and_labels(value))
            for label, value in _values(splits, [target, others[name]])
        )
        if found := _read(rows, [others[name]], listed, variables[target], marked):
            return found

    marks = {m[1] or m[2]: name for name in others if (m := _COLUMN_NAME.fullmatch(name))}
    order = "".join(sorted(marks))
    if len(order) < 2 or not any(
        run.startswith(order) for run in (ascii_uppercase.lower(), "0123456789", "123456789")
    ):
        return None
    names = [marks[mark] for mark in order]
    columns = [others[name] for name in names]
    listed = f"[{', '.join(names)}]"
    if any(is_blank(last) for (last,) in _values(splits, columns[-1:])):
        listed = f'({listed} | reject("in", [none, ""]) | list)'
    rows = ((label, _filled(cells), None) for label, *cells in _values(splits, [target, *columns]))
    found = _read(rows, columns, listed, variables[target], only_letters=True)
    return found if found and found.position else None


def _texts_and_labels(value: Any) -> tuple[Any, ...]:
    """ARC has a list of objects with those keys, and `datasets` an object of two lists."""
    if isinstance(value, dict):
        return tuple(map(value.get, _KEYS))
    if value and isinstance(value, list) and all(type(v) is dict and "text" in v for v in value):
        return tuple([each.get(key) for each in value] for key in _KEYS)
    return value, None


def _values(splits: list[Rows], columns: list[str]) -> Iterator[tuple[Any, ...]]:
    for rows in splits:
        if set(columns) <= set(rows.columns):
            yield from zip(*(column_values(rows, column) for column in columns), strict=True)


def _filled(cells: list[Any]) -> list[Any]:
    while cells and cells[-1] in (None, ""):
        cells.pop()
    return cells


def _read(
    rows: Iterator[tuple[Any, ...]],
    columns: list[str],
    listed: str,
    label: str,
    marked: str = "",
    only_letters: bool = False,
) -> Options | None:
    """Works out how labels name options. Returns None if the rows are not multiple choice.

    `rows` gives each row's label, options, and the options' own labels if any. `listed`, `label`
    and `marked` are the Jinja for the options, the label and the options' own labels.
    """
    # The ways in which a label may name an option, the likeliest first.
    ways: dict[str, Callable[[Any, list[Any], Any], bool]] = {
        "own": lambda value, options, own: isinstance(own, list) and value in own[: len(options)],
        "text": lambda value, options, _: isinstance(value, str) and value in options,
        "letter": lambda value, options, _: value in tuple(ascii_uppercase[: len(options)]),
        "loose letter": lambda value, options, _: (
            str(value).strip(_AROUND_LETTER).upper() in tuple(ascii_uppercase[: len(options)])
        ),
        "from 0": lambda value, options, _: str(value) in map(str, range(len(options))),
        "from 1": lambda value, options, _: str(value) in map(str, range(1, len(options) + 1)),
    }
    ways = {way: fits for way, fits in ways.items() if "letter" in way or not only_letters}
    most, lettered, are_free = 0, True, True
    for value, options, own in rows:
        if not isinstance(options, list) or any(isinstance(o, list | dict) for o in options):
            return None
        most = max(most, len(options))
        lettered = lettered and all(map(_starts_with, options, ascii_uppercase))
        are_free = are_free and not any(_REFERS.search(str(option)) for option in options)
        # An empty option is no answer choice, so those after it would move up.
        if any(map(is_blank, options)):
            ways = {}
        if not is_blank(value) and value != -1:
            ways = {way: fits for way, fits in ways.items() if fits(value, options, own)}
    if not 2 <= most <= len(ascii_uppercase):
        return None
    letters = json.dumps(list(ascii_uppercase[:most]))
    positions = {
        "own": f"{marked}.index({label})",
        "text": f"{listed}.index({label})",
        "letter": f"{letters}.index({label})",
        "loose letter": f'{letters}.index({label} | trim("{_AROUND_LETTER}") | upper)',
        "from 0": f"{label} | int",
        "from 1": f"{label} | int - 1",
    }
    position, *others = [positions[way] for way in ways] or [""]
    best, notes = next(iter(ways), None), []
    if best is None:
        notes = ["Not every label names one option, so the answer is written out, not ranked."]
    elif best == "from 0" and others:
        notes = [
            f"{label} is taken to count options from 0, though none is 0. If it counts from 1, "
            f"write {others[0]} in the templates."
        ]
    elif best == "text" and others:
        notes = [
            f"{label} is taken to be the right option's text. If it names its place, "
            f"write {others[0]} in the templates."
        ]
    if position and not are_free:
        notes.append('The options are not shuffled, since some are like "all of the above".')
    return Options(columns, listed, lettered, position, are_free, notes)


def _starts_with(option: Any, letter: str) -> bool:
    return str(option).lstrip("( ").startswith((f"{letter})", f"{letter}.", f"{letter}:"))
