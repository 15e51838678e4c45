"""File formats. Each has a module, imported on first use, whose `read` gives Arrow batches.

It takes a path and `options`. If a module can count rows without reading them, it has a
`count(path)` too.
"""

from importlib import import_module
from types import ModuleType

# The module for each suffix, which may be followed by .gz or .zst.
SUFFIXES = {
    "parquet": "parquet",
    "jsonl": "json.reader",
    "json": "json.reader",
    "csv": "delimited",
    "tsv": "delimited",
    "arrow": "arrow",
    "xlsx": "workbook",
}
# Their `read` also takes several paths, and gives all rows one schema.
JSON_SUFFIXES = ("jsonl", "json")


def reader(suffix: str) -> ModuleType:
    return import_module(f".{SUFFIXES[suffix]}", __name__)
