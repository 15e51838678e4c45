"""The little that the cache's writer asks of the place it writes in."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, Protocol

from ...files import atomic_path
from ..folder import content_of


class Destination(Protocol):
    def place(self, path: Path) -> str:
        """The path as a user knows it."""

    def sizes(self, folder: Path) -> dict[str, int]:
        """Of the files in `folder`, by name. A missing folder has none."""

    def read(self, path: Path) -> bytes | None:
        """None if there is no such file."""

    def open(self, path: Path) -> AbstractContextManager[BinaryIO]:
        """To read a file that may be large."""

    def write(self, path: Path, content: bytes) -> None:
        """The file appears whole or not at all."""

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
