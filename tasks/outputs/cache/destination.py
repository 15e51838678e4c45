"""The file operations that the cache's writer needs, on a local or a remote folder."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, Protocol

from ...files import atomic_path
from ..folder import content_of


class Destination(Protocol):
    def place(self, path: Path) -> str:
        """The path or URL to show in messages."""

    def sizes(self, folder: Path) -> dict[str, int]:
        """The size of each file in `folder`, by name. Empty if the folder is missing."""

    def read(self, path: Path) -> bytes | None:
        """None if there is no such file."""

    def open(self, path: Path) -> AbstractContextManager[BinaryIO]:
        """Opens a file that may be too large for `read`."""

    def write(self, path: Path, content: bytes) -> None:
        """Writes the file atomically."""

    def remove(self, *paths: Path) -> None: ...


class LocalFiles:
    def place(self, path: Path) -> str:
        return str(path)

    def sizes(self, folder: Path) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in folder.glob("*") if path.is_file()}

    def read(self, path: Path) -> bytes | None:
        return content_of(path)

    def open(self, path: Path) -> BinaryIO:
        return path.open("rb")

    def write(self, path: Path, content: bytes) -> None:
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)

    def remove(self, *paths: Path) -> None:
        for path in paths:
            path.unlink()
