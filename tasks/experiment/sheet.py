"""One row per dataset, from the sheet or from the datasets' own tables."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..sources.facts import facts_of
from ..sources.formats.tables import read_table
from ..system.errors import ExperimentError
from ..system.settings import packaged_table
from ..system.toml_file import Section, types_of
from .schema import SheetColumns

COLUMNS = ("dataset", *types_of(SheetColumns))
MAX_ROWS = 100_000
# Plain digits, or digits in threes. "120.000" could be 120, so it is refused.
_SIZE = re.compile(r"(\d{1,18}|\d{1,3}(?:[,_'\s]\d{3}){1,5})(?:[.,]00?)?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class SheetRow(SheetColumns):
    place: str
    dataset: str

    @property
    def label(self) -> str:
        return f"{self.dataset}/{self.subset}" if self.subset else self.dataset


def read_sheet(path: Path) -> tuple[tuple[SheetRow, ...], str | None]:
    """Its rows and, for an original layout, the built-in experiment whose mixtures suit it."""
    table = read_table(path, expected=("dataset", "hf_name"))
    header = [re.sub(r"[\s-]+", "_", name.lower()) for name in table.header]
    layout = None if "dataset" in header else _find_layout(header)
    _check_header(header, layout.required if layout else None, f"{path}:{table.header_line}")

    rows: list[SheetRow] = []
    spellings: dict[str, str] = {}
    for line, cells in table:
        place = f"{path}:{line}"
        if len(rows) == MAX_ROWS:
            raise ExperimentError(
                f"{place}: a sheet may have {MAX_ROWS:,} rows. If this file is a dataset, "
                "name it in the `source` column of a sheet."
            )
        record = dict(zip(header, map(str.strip, cells), strict=False))
        record = layout.convert(record, place) if layout else record
        rows.append(_parse_row(record, place, spellings))
    if not rows:
        raise ExperimentError(f"{path}: the sheet has no rows. Add one for each dataset.")
    return tuple(rows), layout.experiment if layout else None


def rows_of_tables(datasets: Section, *, every_table: bool) -> tuple[SheetRow, ...]:
    """A row for each table that has a column of the sheet.

    With `every_table` the others are rows too, except one like "glue" beside "glue/mrpc".
    """
    rows, types, spellings = [], types_of(SheetColumns), dict[str, str]()
    parents = {name.rpartition("/")[0] for name in datasets.values}
    for name, table in datasets.sections().items():
        columns = {key: value for key, value in table.values.items() if key in types}
        if not (columns or (every_table and name not in parents)):
            continue
        own = SheetColumns(**replace(table, values=columns).checked(types))
        # Like "glue/mrpc", "craffel/openai_lambada" has a slash, but it has no subset.
        parent, _, last = name.rpartition("/")
        has_subset = bool(parent) and (last == own.subset or bool(facts_of(parent, None, {})))
        groups = _parse_groups(";".join(own.groups), spellings)
        cells = vars(replace(own, groups=groups, subset=own.subset or last * has_subset))
        rows.append(SheetRow(place=table.place(), dataset=parent if has_subset else name, **cells))
    return tuple(rows)


def _check_header(header: list[str], original_columns: set[str] | None, place: str) -> None:
    known = original_columns or set(COLUMNS)
    for column in sorted(original_columns or {"dataset"}):
        if column not in header:
            raise ExperimentError(
                f"{place}: the sheet has no column {column!r}, only {', '.join(header[:30])}. "
                "Add it to the header."
            )
    for name in header:
        if name in known and header.count(name) > 1:
            raise ExperimentError(f"{place}: the column {name!r} appears twice. Remove one.")
        # Other columns are the user's notes, but a near miss would silently lose a setting.
        if name not in known and (
            near := difflib.get_close_matches(name, known - {*header, "license"}, cutoff=0.8)
        ):
            raise ExperimentError(
                f"{place}: unknown column {name!r}. Rename it to {near[0]!r}, or to something "
                "less alike if it only holds notes."
            )


def _parse_groups(text: str, spellings: dict[str, str]) -> tuple[str, ...]:
    names = filter(None, map(str.strip, re.split("[;,]", unicodedata.normalize("NFKC", text))))
    return tuple(dict.fromkeys(spellings.setdefault(name.casefold(), name) for name in names))


def _parse_row(record: dict[str, str], place: str, spellings: dict[str, str]) -> SheetRow:
    groups = _parse_groups(record.get("groups", "train"), spellings)
    if groups and not record["dataset"]:
        raise ExperimentError(f"{place}: the row has no dataset. Name one, or delete the row.")
    return SheetRow(
        place=place,
        dataset=record["dataset"],
        subset=record.get("subset", ""),
        category=record.get("category", ""),
        license=record.get("license") or record.get("licence", ""),
        groups=groups,
        train_size=_parse_size(record.get("train_size", ""), place) if groups else None,
        source=record.get("source", ""),
    )


def _parse_size(text: str, place: str) -> int | None:
    if not text:
        return None
    if match := _SIZE.fullmatch(unicodedata.normalize("NFKC", text)):
        return int(re.sub(r"\D", "", match[1]))
    raise ExperimentError(
        f"{place}: train_size {text!r} is not a number of rows. Write a whole number such as "
        "120000, or leave it empty to have the rows counted."
    )


def check_unique(rows: Iterable[SheetRow]) -> None:
    seen: dict[str, SheetRow] = {}
    for row in rows:
        if (first := seen.setdefault(row.label, row)) is not row:
            raise ExperimentError(
                f"{row.place}: {row.label} is already listed at {first.place}. Keep one row, "
                "with all its groups separated by ';'."
            )


@dataclass(frozen=True)
class Layout:
    """One entry of `original_sheets.toml`."""

    experiment: str
    recognise: list[str]
    columns: dict[str, str]
    groups: dict[str, list[dict[str, str]]]
    allowed: dict[str, str]
    empty_size: int
    skip: str | None = None

    @property
    def required(self) -> set[str]:
        tested = {column for rules in self.groups.values() for rule in rules for column in rule}
        return tested | set(self.columns.values())

    def convert(self, cells: dict[str, str], place: str) -> dict[str, str]:
        record = {ours: cells[theirs] for ours, theirs in self.columns.items()}
        record["train_size"] = record["train_size"] or str(self.empty_size)
        if self.skip and cells.get(self.skip):
            return record | {"groups": ""}
        for column, pattern in self.allowed.items():
            if not _matches(pattern, cells[column]):
                raise ExperimentError(
                    f"{place}: unknown group {cells[column]!r} in column {column}. Write one of "
                    f"{', '.join(filter(None, pattern.split('|')))}, or leave it empty."
                )
        groups = [
            group
            for group, rules in self.groups.items()
            if any(all(_matches(rule[column], cells[column]) for column in rule) for rule in rules)
        ]
        return record | {"groups": ";".join(groups)}


def _find_layout(header: list[str]) -> Layout | None:
    layouts = (Layout(**entry) for entry in packaged_table("original_sheets.toml")["layouts"])
    return next((layout for layout in layouts if set(layout.recognise) <= set(header)), None)


def _matches(pattern: str, cell: str) -> bool:
    return re.fullmatch(pattern, cell, re.IGNORECASE | re.DOTALL) is not None
