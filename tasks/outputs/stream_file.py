"""The file that `stream` writes, and its manifest, which is kept beside it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..system import migrations
from ..system.files import atomic_path
from ..system.manifest import FileEntry, Manifest, ManifestError
from ..system.verifying import Check
from .export import json_value, table_writer

FORMAT_VERSION = 1
# The manifest does not hold the file's name, so that both can be renamed.
_ITSELF = ""


def write_stream_file(
    path: Path, types: pa.Schema, tables: Iterable[pa.Table], *, omit_nulls: bool
) -> None:
    """With `omit_nulls`, a line of JSON has only the keys of its own task."""

    def to_json(row: dict[str, Any]) -> str:
        own = {k: v for k, v in row.items() if v is not None} if omit_nulls else row
        return json.dumps(own, default=json_value)

    types = types.with_metadata({"promptmix.format": str(FORMAT_VERSION)})
    with atomic_path(path, only_writer=True) as scratch:
        with table_writer(scratch, path.suffix, types, to_json) as write:
            for table in tables:
                write(table)
        entry = FileEntry.of(scratch)
        # If we are killed now, the old checksum must not report damage.
        Manifest("stream", {_ITSELF: None}).write(_manifest_path(path))
    Manifest("stream", {_ITSELF: entry}).write(_manifest_path(path))


def is_stream_file(path: Path) -> bool:
    """Whether `stream` wrote the file. One that was damaged counts, but not one that was edited."""
    try:
        manifest = Manifest.read(_manifest_path(path))
    except ManifestError:
        manifest = None
    if manifest is None:
        return migrations.looks_like_a_stream_file(path)
    return all(not entry or entry.size == path.stat().st_size for entry in manifest.files.values())


def stream_file_checks(path: Path) -> list[Check]:
    """The check of a file, or none if `stream` did not write it."""
    name, listing = path.name, _manifest_path(path)
    try:
        manifest = Manifest.read(listing)
    except ManifestError as error:
        return [Check.known(name, listing, "damaged", str(error))]
    if manifest and (entry := manifest.files.get(_ITSELF)):
        return [Check.of_file(name, path, entry)]
    is_ours = manifest or migrations.looks_like_a_stream_file(path)
    return [Check.known(name, path, "unverified", f"no checksum in {listing.name}")] * bool(is_ours)


def _manifest_path(path: Path) -> Path:
    """Hidden, as `datasets` and Arrow would take any other file in the folder for data."""
    return path.parent / f".{path.name}.checksum"
