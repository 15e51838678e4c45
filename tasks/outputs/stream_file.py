"""The checksum of a file that `stream` wrote, which is kept beside it."""

import functools
import re
from pathlib import Path

from ..checksums import Verdict, file_checksum, seal, unseal, verify_file, verify_sealed
from ..files import atomic_path
from .checking import Check

_VERSION = 1
_FIRST_LINE = re.compile(rb'\{"task": "[^"]*", "row": \d+, .*"inputs_pretokenized": ')
_LONGEST_LINE = 2**24


def is_stream_file(path: Path) -> bool:
    """Whether `stream` wrote the file. One that was damaged counts, but not one that was edited."""
    try:
        return bool(unseal(_note_for(path).read_bytes())["size"] == path.stat().st_size)
    except (OSError, ValueError):
        return _starts_as_a_stream(path)


def record_checksum(path: Path) -> None:
    note = _note_for(path)
    note.unlink(missing_ok=True)  # If we are killed now, a stale checksum would report damage.
    content = seal({"version": _VERSION, "size": path.stat().st_size, "xxh3": file_checksum(path)})
    with atomic_path(note) as scratch:
        scratch.write_bytes(content)


def stream_file_checks(path: Path) -> list[Check]:
    """The checks for a file, or none if `stream` did not write it."""
    note = _note_for(path)
    if not note.exists():
        unverified = Verdict(path.name, str(path), "unverified", f"there is no {note.name}")
        return [Check.known(unverified)] if path.is_file() and _starts_as_a_stream(path) else []
    if (verdict := verify_sealed(path.name, note)).state != "ok":
        return [Check.known(verdict)]
    known = unseal(note.read_bytes())
    verify = functools.partial(verify_file, path.name, path, known["xxh3"], known["size"])
    return [Check(known["size"], verify)]


def _note_for(path: Path) -> Path:
    """Hidden, as `datasets` and Arrow would take any other file in the folder for data."""
    return path.parent / f".{path.name}.checksum"


def _starts_as_a_stream(path: Path) -> bool:
    """For a file without a checksum, as 0.2.0 wrote them. It had only the columns of P3."""
    import pyarrow.parquet as pq

    try:
        if path.suffix.lower() == ".parquet":
            return b"promptmix.format" in (pq.read_schema(path).metadata or {})
        with path.open("rb") as file:
            return _FIRST_LINE.match(file.readline(_LONGEST_LINE)) is not None
    except (OSError, ValueError):
        return False
