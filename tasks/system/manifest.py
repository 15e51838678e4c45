"""The list of the files that promptmix wrote in one place, with their sizes and checksums.

It is JSON that starts with its own checksum. A subclass adds what its files were made from.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from . import migrations
from .checksums import file_checksum, seal, unseal
from .errors import PromptmixError
from .files import LOCAL, Files

# The manifest of a model's folder, or of a download.
FOLDER_MANIFEST = "checksums.json"
# The format of each kind. Raise it when the layout changes, or the same examples give other files.
VERSIONS = {"cache": 3, "download": 2, "export": 2, "model": 2, "store": 3, "stream": 2}


class ManifestError(PromptmixError):
    """A manifest is damaged, or is from a later release. The message is only the cause."""


@dataclass(frozen=True)
class FileEntry:
    # Earlier releases did not always record these.
    size: int | None
    checksum: str | None

    @classmethod
    def of(cls, path: Path) -> "FileEntry":
        return cls(path.stat().st_size, file_checksum(path))


@dataclass
class Manifest:
    kind: str
    # By path, from the manifest's folder. None claims a file that is not finished.
    files: dict[str, FileEntry | None] = field(default_factory=dict)

    @classmethod
    def of_files(cls, kind: str, folder: Path, paths: Iterable[Path]) -> Self:
        names = sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())
        return cls(kind, {name: FileEntry.of(folder / name) for name in names})

    @classmethod
    def read(cls, path: Path, files: Files = LOCAL) -> Self | None:
        """None if there is no such file. Raises `ManifestError` if it cannot be used."""
        content = files.read(path)
        return None if content is None else cls.parse(content)

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            value = unseal(content)
        except ValueError as error:
            raise ManifestError(str(error)) from None
        try:
            if "kind" not in value:
                value = migrations.upgrade_manifest(value)
            elif value["format"] > VERSIONS.get(value["kind"], 0):
                raise ManifestError("or a newer promptmix wrote it")
            return msgspec.convert(value, cls)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ManifestError("or promptmix did not write it") from None

    def write(self, path: Path, files: Files = LOCAL) -> None:
        value = msgspec.to_builtins(self, order="sorted")
        files.update(path, seal({"format": VERSIONS[self.kind], **value}, indent=1))
