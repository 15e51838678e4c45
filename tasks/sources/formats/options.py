"""The keys of a dataset that say how its files are read."""

from dataclasses import asdict, dataclass
from typing import Any

from ...system.errors import SourceError

_TABLE_KEYS = ("columns", "separator", "quoting", "header_line")
_KEYS_OF_FORMAT = {
    "json": ("rows_at",),
    "jsonl": ("rows_at",),
    "csv": _TABLE_KEYS,
    "tsv": _TABLE_KEYS,
    "xlsx": ("columns", "header_line", "worksheet"),
}


class AmbiguousFileError(SourceError):
    """A file can be read in several ways. The setting `key` decides."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class ReadOptions:
    """How to read a dataset's files. An option that is None is detected from the file."""

    rows_at: str | None = None
    columns: tuple[str, ...] | None = None
    separator: str | None = None
    quoting: bool | None = None
    header_line: int | None = None
    worksheet: str | None = None

    def stated(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def for_format(self, suffix: str) -> "ReadOptions":
        return ReadOptions(**{key: getattr(self, key) for key in _KEYS_OF_FORMAT.get(suffix, ())})
