"""Converts rows of the original D4 and t-zero sheets to promptmix's columns."""

import re
from dataclasses import dataclass

from ..errors import ExperimentError
from ..settings import packaged_table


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


def find_layout(header: list[str]) -> Layout | None:
    layouts = (Layout(**entry) for entry in packaged_table("original_sheets.toml")["layouts"])
    return next((layout for layout in layouts if set(layout.recognise) <= set(header)), None)


def _matches(pattern: str, cell: str) -> bool:
    return re.fullmatch(pattern, cell, re.IGNORECASE | re.DOTALL) is not None
