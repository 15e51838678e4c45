"""What is written down about a dataset: in `data/sources.toml`, or by the user."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from .. import settings
from ..errors import SourceError, suggest
from .formats.options import READ_KEYS, ReadOptions

# These describe one repository, and say nothing of another that is named in its place.
_REPOSITORY_KEYS = ("revision", "config", "splits", "manual")


def _text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _names(value: Any) -> bool:
    return isinstance(value, list) and all(map(_text, value)) and len(set(value)) == len(value)


def _separator(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n\0'


def _table_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and all(map(check, value.values()))


_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "hub": (_text, 'text, such as "aps/super_glue"'),
    "revision": (_text, 'a commit, tag or branch in quotes, such as "v1.0"'),
    "config": (_text, 'text, such as "plain_text"'),
    "manual": (_text, "text that says how to get the files"),
    "splits": (_table_of(_count), "a table of row counts, such as { train = 2490 }"),
    "first_rows": (_table_of(_count), "a table of row counts by split, such as { test = 100 }"),
    "eval_split": (_text, 'text, such as "test"'),
    "rename": (_table_of(_text), 'a table of column names, such as { query = "question" }'),
    "classes": (_table_of(_names), 'a table of distinct names, such as { label = ["no", "yes"] }'),
    "relabel": (
        _table_of(_table_of(_text)),
        'a table of class names by column, such as { label = { POS = "yes", NEG = "no" } }',
    ),
    "rows_at": (_text, 'a path of keys, such as "data.paragraphs.qas"'),
    "columns": (lambda value: _names(value) and bool(value), 'distinct names, such as ["a", "b"]'),
    "separator": (_separator, 'one character, such as ";" or "\\t"'),
    "quoting": (lambda value: isinstance(value, bool), "true or false"),
    "header_line": (lambda value: _count(value) and 0 < value < 2**31, "a line number, from 1"),
    "worksheet": (_text, 'a name in quotes, such as "Sheet1"'),
}
SOURCE_KEYS = frozenset(_KEYS)


@dataclass(frozen=True)
class Repairs:
    """The `rename`, `classes` and `relabel` tables, as pairs so that they hash."""

    rename: tuple[tuple[str, str], ...] = ()
    classes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    relabel: tuple[tuple[str, tuple[tuple[str, str], ...]], ...] = ()


def column_name(written: str) -> str:
    """The name under which templates see a column."""
    return written.replace("-", "_")


def facts_of(dataset: str, subset: str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The dataset's entry, under its subset's, under the user's own."""
    name = f"{dataset}/{subset}" if subset else dataset
    for key, value in overrides.items():
        if key not in _KEYS:
            raise SourceError(f"{name}: {key!r} is not a key of a source. {suggest(key, _KEYS)}")
        is_valid, wanted = _KEYS[key]
        if not is_valid(value):
            raise SourceError(f"{name}: {key} must be {wanted}, not {value!r}.")
    known = {**_catalogue().get(dataset, {}), **_catalogue().get(name, {})}
    if overrides.get("hub", known.get("hub")) != known.get("hub"):
        known = {key: value for key, value in known.items() if key not in _REPOSITORY_KEYS}
    elif "config" in overrides:
        known.pop("splits", None)
    return {**known, **overrides}


def repairs_of(name: str, facts: Mapping[str, Any]) -> Repairs:
    def by_column(key: str) -> dict[str, Any]:
        return {column_name(column): value for column, value in facts.get(key, {}).items()}

    rename = {old: column_name(new) for old, new in by_column("rename").items()}
    classes, relabel = by_column("classes"), by_column("relabel")
    for column, table in relabel.items():
        target = rename.get(column, column)
        if missing := [each for each in table.values() if each not in classes.get(target, ())]:
            raise SourceError(
                f"{name}: relabel.{column} gives the class {missing[0]!r}. "
                f"List it in classes.{target}."
            )
    return Repairs(
        tuple(sorted(rename.items())),
        tuple(sorted((column, tuple(names)) for column, names in classes.items())),
        tuple(sorted((column, tuple(table.items())) for column, table in relabel.items())),
    )


def read_options_of(facts: Mapping[str, Any]) -> ReadOptions:
    stated = {key: facts[key] for key in READ_KEYS if key in facts}
    if "columns" in stated:
        stated["columns"] = tuple(stated["columns"])
    return ReadOptions(**stated)


@cache
def _catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads((settings.packaged_data() / "sources.toml").read_text(encoding="utf-8"))
