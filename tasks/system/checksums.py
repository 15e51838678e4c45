"""Checksums of what promptmix writes. They detect corruption, not tampering."""

import json
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

_SEAL = b'{"own_checksum": "'
_SEAL_BYTES = len(_SEAL) + 16
_CHUNK_BYTES = 2**18


def checksum(data: Any) -> str:
    """XXH3 of any buffer, which runs at about the speed of memory."""
    return xxhash.xxh3_64_hexdigest(data)


def stream_checksum(file: BinaryIO) -> str:
    digest = xxhash.xxh3_64()
    while chunk := file.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return stream_checksum(file)


def seal(value: Any, indent: int | None = None) -> bytes:
    """`value` as a JSON object whose first field is the checksum of the remaining bytes."""
    fields = value if isinstance(value, dict) and set(value) - {"value"} else {"value": value}
    rest = (b'",' if indent else b'", ') + json.dumps(fields, indent=indent).encode()[1:]
    return _SEAL + checksum(rest).encode() + rest


def is_sealed(content: bytes) -> bool:
    return content.startswith(_SEAL)


def unseal(content: bytes) -> Any:
    """The value that `seal` wrote. Raises ValueError if it is damaged.

    JSON without a seal, such as a file that another tool has laid out again, is returned unchecked.
    """
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    # An editor may add a final line feed.
    actual = checksum(content[_SEAL_BYTES:].rstrip())
    if not is_sealed(content):
        # A checksum in the usual place means that this was sealed, and its first key is damaged.
        if content[len(_SEAL) : _SEAL_BYTES] == actual.encode():
            raise ValueError("its checksum differs")
        return value
    if value.pop("own_checksum", None) != actual:
        raise ValueError("its checksum differs")
    return value["value"] if set(value) == {"value"} else value
