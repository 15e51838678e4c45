"""A dataset's settings, from `data/sources.toml` and from the user's TOML file."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from .. import settings
from ..errors import SourceError
from ..toml_file import FLAG, Kind
from .formats.options import READ_KEYS, ReadOptions

# These describe one repository, so they are dropped if the user names another.
_REPOSITORY_KEYS = ("revision", "config", "splits", "manual", "fallbacks")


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


SOURCE_KEYS = {
    "hub": Kind('text, such as "aps/super_glue"', _text),
    "revision": Kind('a commit, tag or branch in quotes, such as "v1.0"', _text),
    "config": Kind('text, such as "plain_text"', _text),
    "fallbacks": Kind('a list of repositories, such as ["me/quoref", "me/other@v1"]', _names),
    "fallback_columns": Kind('distinct names, such as ["context", "question"]', _names),
    "manual": Kind("text that says how to get the files", _text),
    "splits": Kind("a table of row counts, such as { train = 2490 }", _table_of(_count)),
    "first_rows": Kind("a table of row counts by split, such as { test = 100 }", _table_of(_count)),
    "eval_split": Kind('text, such as "test"', _text),
    "rename": Kind('a table of column names, such as { query = "question" }', _table_of(_text)),
    "classes": Kind(
        'a table of distinct names, such as { label = ["no", "yes"] }', _table_of(_names)
    ),
    "relabel": Kind(
        'a table of class names by column, such as { label = { POS = "yes", NEG = "no" } }',
        _table_of(_table_of(_text)),
    ),
    "rows_at": Kind('a path of keys, such as "data.paragraphs.qas"', _text),
    "columns": Kind('distinct names, such as ["a", "b"]', lambda names: names and _names(names)),
    "separator": Kind('one character, such as ";" or "\\t"', _separator),
    "quoting": FLAG,
    "header_line": Kind("a line number, from 1", lambda line: _count(line) and 0 < line < 2**31),
    "worksheet": Kind('a name in quotes, such as "Sheet1"', _text),
}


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
    """Merges the dataset's entry, its subset's entry and the user's `overrides`. Later ones win."""
    name = f"{dataset}/{subset}" if subset else dataset
    known = {**_catalogue().get(dataset, {}), **_catalogue().get(name, {})}
    if overrides.get("hub", known.get("hub")) != known.get("hub"):
        known = {key: value for key, value in known.items() if key not in _REPOSITORY_KEYS}
    elif "config" in overrides:
        known.pop("splits", None)
    if overrides.keys() & {"revision", "config"}:  # A fallback would not have those rows.
        known.pop("fallbacks", None)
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
