"""An Arrow stream on disk, with the index that lets any batch be read on its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..checked_file import CheckedFile, checked_file, file_sums, keep_sums, verify_blocks
from ..checksums import Verdict
from ..errors import StoreError
from .mapped_file import MappedFile, map_file


@dataclass(frozen=True)
class ArrowFile:
    path: Path
    fingerprint: str
    size: int
    offsets: list[int]
    lengths: list[int]
    # 0.2.0 recorded neither.
    checksum: str | None = None
    origin: str = ""

    @classmethod
    def index(cls, path: Path, fingerprint: str, origin: str = "") -> "ArrowFile":
        offsets, lengths = [], []
        # Plain reads, since mapping would leave a page or more of every batch resident.
        with pa.OSFile(str(path)) as file:
            reader = pa.ipc.open_stream(file)
            offset = file.tell()
            for batch in reader:
                if batch.num_rows:
                    offsets.append(offset)
                    lengths.append(batch.num_rows)
                offset = file.tell()
        checksum = keep_sums(path, file_sums(path))
        return cls(path, fingerprint, path.stat().st_size, offsets, lengths, checksum, origin)

    @classmethod
    def described(cls, record: Any, folder: Path) -> "ArrowFile | None":
        """The file that a record in `folder` describes, without checking that it is still there."""
        try:
            return cls(**{**record, "path": folder / record["path"]})
        except (TypeError, KeyError):
            return None

    @classmethod
    def from_record(cls, record: Any, folder: Path) -> "ArrowFile | None":
        """Like `described`, but None if the file is missing, truncated or damaged at its start."""
        file = cls.described(record, folder)
        try:
            return file if file and file.schema is not None else None
        except UnreadableCopyError:
            return None

    def to_record(self, folder: Path) -> dict[str, Any]:
        # Relative where possible, so that PROMPTMIX_HOME can be moved to another machine.
        path = self.path.name if self.path.parent == folder else str(self.path)
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"path": path}

    @property
    def blocks(self) -> CheckedFile:
        return checked_file(self.path, self.size, self.checksum)

    def verify(self, name: str) -> Verdict:
        return verify_blocks(name, self.path, self.checksum, self.size)

    @cached_property
    def schema(self) -> pa.Schema:
        with self.mapped() as file:
            file.check_header(0)
            return pa.ipc.open_stream(file.content).schema

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, IndexError, ValueError) as error:
            raise UnreadableCopyError(self, error) from error

    @contextmanager
    def mapped(self) -> Iterator[MappedFile]:
        with self.reading(), map_file(self.blocks) as file:
            yield file


class UnreadableCopyError(StoreError):
    """Not a SourceError, because `skip_failing_rows` would skip those."""

    def __init__(self, file: ArrowFile, cause: Exception) -> None:
        super().__init__(file, cause)
        self.file, self.cause = file, cause

    def __str__(self) -> str:
        return f"{self.file.path}: cannot read this copy of the rows ({self.cause})."
