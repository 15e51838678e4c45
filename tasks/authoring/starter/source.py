"""How a first experiment reads its data: the source's keys, and the files that it does not read."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import option
from ...sources import layout
from ...sources.formats import reader
from ...sources.formats.json_paths import find_rows
from ...sources.layout import files_at, suffix_of
from ...tables import MAX_LINE_CHARACTERS, open_text, read_table

# Beside the Arrow files of `save_to_disk`.
_SAVED = ("dataset_dict.json", "dataset_info.json", "state.json")


def source_settings(places: list[Path], given: Mapping[str, Any]) -> dict[str, Any]:
    """The given keys, plus detected ones that all files agree on, so readers need not guess."""
    paths = [path for place in places for paths in files_at(place).values() for path in paths]
    first, *others = (_settings_of(path, given) for path in paths)
    agreed = {
        key: value for key, value in first.items() if all(o.get(key) == value for o in others)
    }
    return dict(given) | agreed


def passed_over(data: Path) -> list[str]:
    """The files and subfolders of a data folder that belong to no split."""
    if not data.is_dir():
        return []
    read = {path.relative_to(data).parts[0] for paths in files_at(data).values() for path in paths}
    names = (path.name for path in data.iterdir() if not path.name.startswith("."))
    return sorted(name for name in names if name not in read and name not in _SAVED)


@contextmanager
def without_notes_on_files() -> Iterator[None]:
    """Silences the warning for each unused file, since `passed_over` lists them together."""
    logger = logging.getLogger(layout.__name__)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def source_notes(data: Path, splits: list[str], settings: Mapping[str, Any]) -> list[str]:
    notes = []
    if "train" not in splits:
        notes.append(f"No split is called train, only {', '.join(splits[:8])}. Training needs one.")
    if data.is_file() and suffix_of(data) == "xlsx":
        names = reader("xlsx").worksheet_names(data)
        if others := [name for name in names if name != settings.get("worksheet", names[0])]:
            fix = f"{option('worksheet')} names one."
            notes.append(f"Worksheets passed over: {', '.join(others)}. {fix}")
    return notes


def _settings_of(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    suffix = suffix_of(path)
    if suffix == "json" and "rows_at" not in given:
        whole = _only_object(path)
        return {"rows_at": keys} if whole and (keys := find_rows(path, whole)) else {}
    if suffix == "xlsx" and "worksheet" not in given:
        first, *others = reader(suffix).worksheet_names(path)
        return {"worksheet": first} if others else {}
    if suffix in ("csv", "tsv") and (columns := given.get("columns")):
        # Only the first lines matter here, and with the quoting given no others are read.
        table = read_table(path, expected=[name.lower() for name in columns], quoting=True)
        # The file's own names, given to confirm a header that looks like data.
        if list(table.header) == columns:
            return {"separator": table.separator, "header_line": table.header_line}
        table = read_table(path, columns=columns, quoting=given.get("quoting"))
        return {"separator": table.separator, "quoting": table.quoted}
    return {}


def _only_object(path: Path) -> dict[str, Any] | None:
    with open_text(path) as file:
        start = file.read(2**12).lstrip()
        if not start.startswith("{"):
            return None
        try:
            return dict(json.loads(start + file.read(MAX_LINE_CHARACTERS)))
        except (ValueError, RecursionError):
            return None  # JSON Lines, or a fault that the reader reports.
