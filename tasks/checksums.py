"""Checksums of what promptmix writes. They find damage, and are no defence against tampering."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash

State = Literal["ok", "unverified", "left-over", "missing", "damaged"]


@dataclass(frozen=True)
class Verdict:
    """The state of one file. `name` is the task, dataset or checkpoint that it belongs to."""

    name: str
    path: str
    state: State
    detail: str = ""


def checksum(data: Any) -> str:
    """XXH3 of any buffer, which runs at about the speed of memory."""
    return xxhash.xxh3_64_hexdigest(data)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


def verify_file(name: str, path: Path, expected: str | None, size: int | None = None) -> Verdict:
    """`expected` is None for a file of a release that recorded no checksum."""
    try:
        if size is not None and (found := path.stat().st_size) != size:
            return Verdict(name, str(path), "damaged", f"{found:,} bytes in place of {size:,}")
        if expected is None:
            path.stat()
            return Verdict(name, str(path), "unverified", "written without a checksum")
        if file_checksum(path) != expected:
            return Verdict(name, str(path), "damaged", "its checksum differs")
    except FileNotFoundError:
        return Verdict(name, str(path), "missing")
    except OSError as error:
        return Verdict(name, str(path), "damaged", error.strerror or str(error))
    return Verdict(name, str(path), "ok")
