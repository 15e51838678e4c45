"""An entry: a folder of Arrow shards, each with the examples of a run of one split's rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from ..sources.arrow.file import ArrowFile
from ..system import settings
from ..system.files import LOCAL, Files
from ..system.manifest import VERSIONS, FileEntry, Manifest, ManifestError
from ..vocabulary.spec import PromptFormat
from .counts import SplitCounts

MANIFEST = "manifest.json"
_Result = TypeVar("_Result")


def store_root() -> Path:
    return settings.home() / "store" / f"v{VERSIONS['store']}"


@dataclass(frozen=True)
class Label:
    """What an entry was first made for, for listing and pruning. Its identity is its folder."""

    task: str
    split: str
    recipe: str
    model: str | None = None
    prompt_format: PromptFormat | None = None
    lengths_only: bool = False


@dataclass(frozen=True)
class Shard:
    counts: SplitCounts
    # Of each batch: where it starts, and its rows.
    offsets: list[int]
    lengths: list[int]


@dataclass
class EntryManifest(Manifest):
    """Until an entry is whole, each shard has a manifest of its own beside it: its receipt."""

    shards: dict[str, Shard] = field(default_factory=dict)
    label: Label | None = None

    @classmethod
    def find(cls, path: Path, files: Files = LOCAL) -> "EntryManifest | None":
        """None if it is missing or damaged."""
        with suppress(OSError, ManifestError):
            return cls.read(path, files)
        return None

    @property
    def is_whole(self) -> bool:
        return all(self.files.values())

    def is_present(self, folder: Path) -> bool:
        """Whether every shard is in `folder` at its full size."""
        return all(x and LOCAL.size(folder / name) == x.size for name, x in self.files.items())

    def counts(self) -> SplitCounts:
        return SplitCounts.total(shard.counts for shard in self.shards.values())

    def add(self, receipt: "EntryManifest") -> None:
        self.files |= receipt.files
        self.shards |= receipt.shards

    def arrow_file(self, path: Path) -> ArrowFile:
        entry, shard = self.files[path.name], self.shards[path.name]
        assert entry and entry.size
        return ArrowFile(path, "", entry.size, shard.offsets, shard.lengths, entry.checksum)


def shard_name(rows: range) -> str:
    return f"{rows.start:012d}-{rows.stop:012d}.arrow"


def shard_rows(name: str) -> range:
    return range(*map(int, name.removesuffix(".arrow").split("-")))


def receipt_path(shard: Path) -> Path:
    return shard.with_suffix(".json")


def write_shard(path: Path, table: pa.Table, counts: SplitCounts) -> EntryManifest:
    """Returns its receipt."""
    batches = table.combine_chunks().to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    file = despite_sweeps(lambda: ArrowFile.write(path, batches))
    entry, shard = FileEntry(file.size, file.checksum), Shard(counts, file.offsets, file.lengths)
    return EntryManifest("store", {path.name: entry}, {path.name: shard})


def despite_sweeps(write: Callable[[], _Result]) -> _Result:
    """Writes again if another run finished the entry first, and deleted its temporary files."""
    while True:
        with suppress(FileNotFoundError):
            return write()
