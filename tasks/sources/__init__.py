"""Rows from local files or the Hugging Face Hub. Arrow is loaded only when rows are read."""

from typing import TYPE_CHECKING, Any

from .facts import SOURCE_KEYS
from .formats.options import AmbiguousFileError
from .source import Source
from .source_cell import describe_source, names_manifests

if TYPE_CHECKING:
    from .rows import Rows

__all__ = [
    "SOURCE_KEYS",
    "AmbiguousFileError",
    "Rows",
    "Source",
    "describe_source",
    "names_manifests",
]


def __getattr__(name: str) -> Any:
    if name == "Rows":
        from .rows import Rows

        return Rows
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
