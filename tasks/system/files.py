"""Files that appear complete or not at all."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from errno import EDQUOT, EFBIG, ENOSPC, ENOTDIR, EROFS
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
# Matches what `atomic_path` writes to, and no such file of another program.
PARTIAL_FILES = f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"


@contextmanager
def atomic_path(path: Path, *, only_writer: bool = False) -> Iterator[Path]:
    """Yields a temporary path, which is renamed to `path` if the block succeeds.

    The `only_writer` of a path first removes what killed runs had written of it.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(ENOTDIR, os.strerror(ENOTDIR), error.filename) from None
    start = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}"
    if only_writer:
        LOCAL.remove(*path.parent.glob(f"{start}*{PARTIAL_SUFFIX}"))
    scratch = path.with_name(f"{start}{os.urandom(10).hex()}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.filename in (scratch, str(scratch)):
            error.filename, error.filename2 = str(path), None  # The name that the user knows.
        raise
    finally:
        scratch.unlink(missing_ok=True)


def failed_to_write(error: OSError, folder: Path) -> bool:
    """Whether the error concerns `folder`. A failed write names no file, and has its own codes."""
    if not isinstance(error.filename, str | Path):
        return error.errno in (ENOSPC, EDQUOT, EFBIG, EROFS)
    path, folder = Path(error.filename).absolute(), folder.absolute()
    return path.is_relative_to(folder) or folder.is_relative_to(path)


class Files:
    """The file operations that outputs need. This class has them for the local disk."""

    def place(self, path: Path) -> str:
        """The path or URL to show in messages."""
        return str(path)

    def size(self, path: Path) -> int | None:
        """None if there is no such file."""
        return path.stat().st_size if path.is_file() else None

    def sizes(self, folder: Path) -> dict[str, int]:
        """The size of each thing in `folder`, by name. Empty if the folder is missing."""
        sizes = {}
        for path in folder.glob("*"):
            with suppress(FileNotFoundError):  # Another run may rename its temporary files.
                sizes[path.name] = path.lstat().st_size
        return sizes

    def open(self, path: Path) -> AbstractContextManager[BinaryIO]:
        return path.open("rb")

    def read(self, path: Path) -> bytes | None:
        """None if there is no such file."""
        if self.size(path) is None:
            return None
        with self.open(path) as file:
            return file.read()

    def write(self, path: Path, content: bytes) -> None:
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)

    def update(self, path: Path, content: bytes) -> None:
        """Leaves the file alone if it already holds `content`."""
        if self.read(path) != content:
            self.write(path, content)

    def remove(self, *paths: Path) -> None:
        for path in paths:
            path.unlink(missing_ok=True)

    def remove_folder(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)


LOCAL = Files()
