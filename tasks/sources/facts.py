"""A dataset's settings, from `data/sources.toml` and from the user's TOML file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from ..system import settings
from ..system.errors import SourceError
from ..system.toml_file import Count
from .layout import split_names

# These describe one repository, so they are dropped if the user names another.
_REPOSITORY_KEYS = ("revision", "config", "splits", "manual", "fallbacks")


def _distinct(names: list[str]) -> bool:
    return len(set(names)) == len(names)


_Text = Annotated[str, Meta(pattern=r"\S")]
_Names = Annotated[list[_Text], _distinct]

SOURCE_KEYS: dict[str, Any] = {
    "hub": Annotated[_Text, 'text, such as "aps/super_glue"'],
    "revision": Annotated[_Text, 'a commit, tag or branch in quotes, such as "v1.0"'],
    "config": Annotated[_Text, 'text, such as "plain_text"'],
    "fallbacks": Annotated[_Names, 'a list of repositories, such as ["me/quoref", "me/other@v1"]'],
    "fallback_columns": Annotated[_Names, 'distinct names, such as ["context", "question"]'],
    "manual": Annotated[_Text, "text that says how to get the files"],
    "splits": Annotated[dict[str, Count], "a table of row counts, such as { train = 2490 }"],
    "first_rows": Annotated[
        dict[str, Count] | Count, "a count, or one by split, as { test = 100 }"
    ],
    "split_column": Annotated[_Text, 'the name of a column, such as "split"'],
    "eval_split": Annotated[_Text, 'text, such as "test"'],
    "rename": Annotated[dict[str, _Text], 'a table of column names, as { query = "question" }'],
    "classes": dict[str, Annotated[_Names, 'distinct names of classes, such as ["no", "yes"]']],
    "relabel": Annotated[
        dict[str, dict[str, _Text]],
        'a table of class names by column, such as { label = { POS = "yes", NEG = "no" } }',
    ],
    "rows_at": Annotated[_Text, 'a path of keys, such as "data.paragraphs.qas"'],
    "columns": Annotated[_Names, Meta(min_length=1), 'distinct names, such as ["a", "b"]'],
    "separator": Annotated[
        str, Meta(pattern=r'^[^"\r\n\0]\Z'), 'one character, such as ";" or "\\t"'
    ],
    "quoting": bool,
    "header_line": Annotated[int, Meta(ge=1, lt=2**31), "a line number, from 1"],
    "worksheet": Annotated[_Text, 'a name in quotes, such as "Sheet1"'],
}


@dataclass(frozen=True)
class Repairs:
    """The `rename`, `classes` and `relabel` tables, as pairs so that they hash."""

    rename: tuple[tuple[str, str], ...] = ()
    classes: tuple[tuple[str, tuple[str, ...]], ...] = ()
    relabel: tuple[tuple[str, tuple[tuple[str, str], ...]], ...] = ()


@dataclass(frozen=True)
class FirstRows:
    """The `first_rows` setting: one count for all splits, or (split, count) pairs."""

    counts: int | tuple[tuple[str, int], ...] = ()

    def of(self, split: str, stored: tuple[str, ...], origin: object) -> int | None:
        if isinstance(self.counts, int):
            return self.counts
        names = split_names(stored)
        if unknown := [name for name, _ in self.counts if name not in names]:
            raise SourceError(
                f"first_rows names the split {unknown[0]!r}, which {origin} lacks. "
                f"Use one of {', '.join(names)}."
            )
        return next((count for name, count in self.counts if names[name] == split), None)


def column_name(written: str) -> str:
    """The name under which templates see a column."""
    return written.replace("-", "_")


def class_labels(features: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    """The names of each ClassLabel column, among features as `datasets` writes them."""
    return {
        column: tuple(feature["names"])
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def facts_of(dataset: str, subset: str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merges the dataset's entry, its subset's entry and the user's `overrides`. Later ones win."""
    name = f"{dataset}/{subset}" if subset else dataset
    catalogue = settings.packaged_table("sources.toml")
    known = {**catalogue.get(dataset, {}), **catalogue.get(name, {})}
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
