"""Checksums of what promptmix writes. They detect corruption, not tampering."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xxhash

from .files import atomic_path

FOLDER_CHECKSUMS = "checksums.json"
_SEAL = b'{"own_checksum": "'
_SEAL_BYTES = len(_SEAL) + 16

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
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def verify_file(
    name: str,
    path: Path,
    expected: str | None,
    size: int | None = None,
    method: Callable[[Path], str] = file_checksum,
) -> Verdict:
    """Checks one file. `expected` is None if the release that wrote it recorded no checksum."""
    try:
        if size is not None and (found := path.stat().st_size) != size:
            return Verdict(name, str(path), "damaged", f"{found:,} bytes in place of {size:,}")
        if expected is None:
            path.stat()
            return Verdict(name, str(path), "unverified", "written without a checksum")
        if method(path) != expected:
            return Verdict(name, str(path), "damaged", "its checksum differs")
    except FileNotFoundError:
        return Verdict(name, str(path), "missing")
    except OSError as error:
        return Verdict(name, str(path), "damaged", error.strerror or str(error))
    return Verdict(name, str(path), "ok")


def seal(value: Any) -> bytes:
    """`value` as a JSON object whose first field is the checksum of the remaining bytes."""
    fields = value if isinstance(value, dict) and set(value) - {"value"} else {"value": value}
    rest = b'", ' + json.dumps(fields).encode()[1:]
    return _SEAL + checksum(rest).encode() + rest


def unseal(content: bytes) -> Any:
    """The value that `seal` wrote. Raises ValueError if it is damaged.

    Plain JSON, as 0.2.0 wrote it, is returned unchecked.
    """
    try:
        value = json.loads(content)
    except ValueError:
        raise ValueError("it is not JSON") from None
    actual = checksum(content[_SEAL_BYTES:])
    if not content.startswith(_SEAL):
        # A checksum in the usual place means that this was sealed, and its first key is damaged.
        if content[len(_SEAL) : _SEAL_BYTES] == actual.encode():
            raise ValueError("its checksum differs")
        return value
    if value.pop("own_checksum", None) != actual:
        raise ValueError("its checksum differs")
    return value["value"] if set(value) == {"value"} else value


def verify_sealed(name: str, path: Path) -> Verdict:
    try:
        unseal(content := path.read_bytes())
    except FileNotFoundError:
        return Verdict(name, str(path), "missing")
    except (OSError, ValueError) as error:
        return Verdict(name, str(path), "damaged", getattr(error, "strerror", None) or str(error))
    if content.startswith(_SEAL):
        return Verdict(name, str(path), "ok")
    return Verdict(name, str(path), "unverified", "written without a checksum")


def seal_folder(folder: Path, pattern: str) -> None:
    """Writes a file with the checksums of the files in `folder` that match `pattern`."""
    paths = sorted(folder.glob(pattern))
    files = {path.relative_to(folder).as_posix(): file_checksum(path) for path in paths}
    with atomic_path(folder / FOLDER_CHECKSUMS) as scratch:
        scratch.write_bytes(seal({"version": 1, "files": files}))


def verify_folder(name: str, folder: Path) -> Iterator[Verdict]:
    listing = verify_sealed(name, folder / FOLDER_CHECKSUMS)
    if listing.state == "missing":
        yield Verdict(name, str(folder), "unverified", "written without checksums")
    elif listing.state != "ok":
        yield listing
    else:
        for file, expected in unseal(Path(listing.path).read_bytes())["files"].items():
            yield verify_file(name, folder / file, expected)
