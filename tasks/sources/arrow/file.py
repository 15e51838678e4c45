"""An Arrow stream on disk, with the index that lets any batch be read on its own."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from errno import EIO, ENOENT, ESTALE
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...system.errors import SourceError, StoreError
from ...system.files import atomic_path
from ...system.home_cache import home_lock, read_cached, write_cached
from ...system.manifest import FileEntry
from ...system.verifying import Check
from .checked_file import CheckedFile, blocks_checksum, checked_file, file_sums, keep_sums

_CONTINUATION = -1


@dataclass(frozen=True)
class ArrowFile:
    path: Path
    fingerprint: str
    size: int
    # Of each batch: where it starts, and its rows.
    offsets: list[int]
    lengths: list[int]
    # Copies of the Hub's datasets that 0.2.0 made have none, and may be all that pins a revision.
    checksum: str | None = None
    origin: str = ""

    @classmethod
    def write(
        cls, path: Path, batches: Iterable[pa.RecordBatch], fingerprint: str = "", origin: str = ""
    ) -> "ArrowFile":
        """Writes the file atomically. There must be a first batch, which may be empty.

        An empty batch with another schema starts the file again.
        """
        with atomic_path(path) as scratch:
            for again, (schema, run) in enumerate(groupby(batches, lambda batch: batch.schema)):
                assert not (again and len(next(run))), "the batches differ in their schema"
                with pa.OSFile(str(scratch), "wb") as file, pa.ipc.new_stream(file, schema) as out:
                    for batch in run:
                        out.write_batch(batch)
        return cls.index(path, fingerprint, origin)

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
        with path.open("rb") as content:
            checksum = keep_sums(path, file_sums(content))
        return cls(path, fingerprint, path.stat().st_size, offsets, lengths, checksum, origin)

    @classmethod
    def listed_in(cls, record: Path) -> list["ArrowFile"]:
        """The files of a record, whether or not they are there. Empty if it cannot be read."""
        entries = read_cached(record)
        try:
            return [
                cls(**{**entry, "path": record.parent / entry["path"]})
                for entry in (entries if isinstance(entries, list) else [entries])
            ]
        except (TypeError, KeyError):
            return []

    def to_entry(self, folder: Path) -> dict[str, Any]:
        # Relative where possible, so that PROMPTMIX_HOME can be moved to another machine.
        path = self.path.name if self.path.parent == folder else str(self.path)
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"path": path}

    @property
    def blocks(self) -> CheckedFile:
        return checked_file(self.path, self.size, self.checksum)

    def check(self, name: str) -> Check:
        """Reads the whole file, and writes nothing."""
        entry = FileEntry(self.size, self.checksum)
        return Check.of_file(name, self.path, entry, method=blocks_checksum)

    @cached_property
    def schema(self) -> pa.Schema:
        with self.reading(), pa.OSFile(str(self.path)) as file:
            self.blocks.recognise(file.fileno())
            return pa.ipc.open_stream(self.header(file.fileno(), 0)).schema

    def header(self, descriptor: int, offset: int) -> bytes:
        """The verified start of the message at `offset`: a schema, or a batch without its body."""
        marker, size = struct.unpack("<ii", self.blocks.read(descriptor, 8, offset))
        if marker != _CONTINUATION:
            raise ValueError("a batch has no header")
        return self.blocks.read(descriptor, 8 + size, offset)

    def batches(
        self, offsets: Iterable[int], schema: pa.Schema, columns: Sequence[int]
    ) -> list[pa.RecordBatch]:
        """Maps the file until the batches are freed. They hold no file descriptor."""
        batches, blocks = [], self.blocks
        with self.reading(), pa.memory_map(str(self.path)) as file:
            blocks.recognise(descriptor := file.fileno())
            content = file.read_buffer()
            for offset in offsets:
                # A stream comes back to a batch many times, and finding its blocks is slow.
                is_checked = (part := (offset, *columns)) in blocks.sound_parts
                if not is_checked:
                    self.header(descriptor, offset)
                message = pa.ipc.read_message(content.slice(offset))
                batches.append(pa.ipc.read_record_batch(message, schema).select(columns))
                for column in () if is_checked else batches[-1].columns:
                    for buffer in filter(None, column.buffers()):
                        blocks.check(descriptor, buffer.size, buffer.address - content.address)
                blocks.sound_parts.add(part)
        return batches

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, IndexError, ValueError) as error:
            raise UnreadableFileError(self, error) from error


class UnreadableFileError(StoreError):
    """Not a SourceError, because `skip_failing_rows` would skip those."""

    def __init__(self, file: ArrowFile, cause: Exception) -> None:
        super().__init__(file, cause)
        self.file, self.cause = file, cause

    @property
    def is_damage(self) -> bool:
        """Whether the file is at fault, and not a lack of memory or permission."""
        return getattr(self.cause, "errno", None) in (None, ENOENT, EIO, ESTALE)

    def __str__(self) -> str:
        return f"Cannot read {self.file.path} ({self.cause})."


def whole_files(record: Path) -> list[ArrowFile]:
    """The files of a record. Empty if any is missing, truncated or damaged at its start."""
    try:
        return [file for file in ArrowFile.listed_in(record) if file.schema is not None]
    except UnreadableFileError:
        return []


def kept_files(record: Path, make: Callable[[], list[ArrowFile]]) -> list[ArrowFile]:
    """The files of a record. Unless they are whole, one process makes and records them."""
    if files := whole_files(record):
        return files
    with home_lock(record.with_suffix(".lock"), SourceError):
        if not (files := whole_files(record)):
            files = make()
            write_cached(record, [file.to_entry(record.parent) for file in files])
        return files
