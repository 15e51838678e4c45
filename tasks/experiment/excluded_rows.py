"""The file of training rows to leave out, which `promptmix check` writes."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ..system.errors import ExperimentError, option
from ..system.files import atomic_path
from ..system.overwriting import OverwriteGuard, first_bytes
from .specs import ExcludedRows

FORMAT_VERSION = 1
_START = re.compile(rb'\s*{\s*"format":\s*\d+,\s*"datasets":\s*{')


class _ListedRows(msgspec.Struct):
    data: str
    rows: frozenset[int]


def check_excluded_rows_path(path: Path) -> None:
    """Raises if `path` is taken by anything but an earlier list of rows."""
    OverwriteGuard(keyword="leave_out").check(path, lambda x: bool(_START.match(first_bytes(x))))


def write_excluded_rows(path: Path, by_dataset: Mapping[str, ExcludedRows]) -> None:
    datasets = {
        label: {"data": entry.fingerprint, "rows": sorted(entry.rows)}
        for label, entry in sorted(by_dataset.items())
    }
    with atomic_path(path) as scratch:
        content = {"format": FORMAT_VERSION, "datasets": datasets}
        scratch.write_text(json.dumps(content) + "\n", encoding="utf-8")


def read_excluded_rows(path: Path) -> dict[str, ExcludedRows]:
    """The rows to leave out, by dataset label."""
    try:
        content = msgspec.convert(json.loads(path.read_bytes()), dict)
        if content.get("format", FORMAT_VERSION) != FORMAT_VERSION:
            raise ExperimentError(f"{path}: a newer promptmix wrote this file. Upgrade.")
        entries = msgspec.convert(content.get("datasets"), dict[str, _ListedRows])
    except (OSError, ValueError, msgspec.ValidationError, RecursionError):
        raise ExperimentError(
            f"{path}: the file that leave_out names is missing or damaged. Remove that setting, "
            f"run check with {option('leave_out', path.name)}, and put the setting back."
        ) from None
    return {name: ExcludedRows(x.data, x.rows, str(path)) for name, x in entries.items()}
