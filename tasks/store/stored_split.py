"""Reads a whole entry as a `Split`, and makes a damaged shard again."""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..examples.lazy import LazySplit
from ..prompts.rows import read_batch
from ..sources.arrow.file import ArrowFile, UnreadableFileError
from ..sources.arrow.reader import ArrowReader
from ..system import log
from ..system.errors import PromptmixError, StoreError
from .contents import Contents, Limits
from .counts import SplitCounts
from .entry import MANIFEST, EntryManifest, shard_rows, store_root, write_shard


@dataclass(frozen=True)
class StoredSplit:
    folder: Path
    manifest: EntryManifest = field(hash=False)
    # Without it, damage is an error.
    contents: Contents | None = field(default=None, compare=False, repr=False)

    @property
    def fingerprint(self) -> str:
        return self.folder.name

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in sorted(self.manifest.files)]

    @cached_property
    def counts(self) -> SplitCounts:
        return self.manifest.counts()

    @cached_property
    def size(self) -> int:
        return sum(entry.size or 0 for entry in self.manifest.files.values() if entry)

    def __len__(self) -> int:
        return self.counts.examples

    @property
    def example_bytes(self) -> int:
        return max(1, self.size // max(1, len(self)))

    def take(self, indices: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        return self._reader.take(indices, columns or self._reader.schema.names)

    def before(self, row: int, row_count: int) -> int:
        """How many examples come before a row of the source, which has `row_count` rows."""
        # An example's index differs from its row number only by the rows dropped before it.
        low, high = max(0, row - (row_count - len(self))), min(row, len(self))

        def row_of(index: int) -> int:
            return int(self.take(np.array([index]), ["row"])["row"][0].as_py())

        return bisect_left(range(len(self)), row, low, high, key=row_of)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Each shard that has examples, in source order, with their indices."""
        stop, columns = 0, columns or self._reader.schema.names
        for _, shard in sorted(self.manifest.shards.items()):
            start, stop = stop, stop + shard.counts.examples
            if start < stop:
                yield np.arange(start, stop), self._reader.read(start, stop, columns)

    def choice_counts(self) -> np.ndarray:
        lists = (x for _, table in self.tables(["answer_choices"]) for x in table[0].chunks)
        return np.concatenate([np.zeros(0, np.int32), *(np.diff(x.offsets) for x in lists)])

    def variants(self, row: int) -> list[np.ndarray]:
        """In an entry of `Clips`, the samples of each speed variant, as read-only arrays."""
        return [each.values.to_numpy() for each in self.take(np.array([row]))[0][0].values]

    def audio(self, row: int) -> np.ndarray:
        return self.variants(row)[0]

    @cached_property
    def _reader(self) -> ArrowReader:
        return ArrowReader(list(map(self.manifest.arrow_file, self.paths)), self._repair)

    def _repair(self, error: UnreadableFileError) -> list[ArrowFile]:
        """Takes no lock: every process writes the same bytes, atomically."""
        path = self.folder / error.file.path.name
        cause = getattr(error.cause, "strerror", None) or error.cause
        problem = f"{path}: this part of the store is gone or damaged ({cause})."
        if self.contents is None:
            raise StoreError(f"{problem} Run the command again to rebuild it.") from None
        try:
            lazy = self.contents.lazy
            batch = read_batch(lazy.rows, shard_rows(path.name), lazy.maker.renderer.names)
            table, counts = self.contents.make(batch)
        except PromptmixError as failure:
            raise StoreError(f"{problem} It cannot be made again. {failure}") from None
        if counts.examples != self.manifest.shards[path.name].counts.examples:
            raise StoreError(
                f"{problem} Its rows give other examples now. "
                f"Delete {self.folder} and run the command again."
            )
        try:
            receipt = write_shard(path, table, counts)
            # Another version of Arrow may write other bytes.
            if listed := EntryManifest.find(self.folder / MANIFEST):
                listed.add(receipt)
                listed.write(self.folder / MANIFEST)
            log.warn(f"{problem} It was made again.")
        except OSError as failure:
            path = Path(_spare_folder().name, self.fingerprint, path.name)
            receipt = write_shard(path, table, counts)
            log.warn(f"{problem} It was made again for this run only ({failure.strerror}).")
        new = receipt.arrow_file(path)
        return [new if file.path.name == path.name else file for file in self._reader.files]


def find_stored(
    lazy: LazySplit, kind: type[Contents] = Contents, limits: Limits = ()
) -> StoredSplit | None:
    """The split's entry in the store. With None, the caller makes its contents on demand."""
    folder = store_root() / kind(lazy, limits).fingerprint()
    manifest = EntryManifest.find(folder / MANIFEST)
    if manifest and manifest.is_present(folder):
        mark_used(folder)
        return StoredSplit(folder, manifest, kind(lazy, limits))
    if manifest.is_whole if manifest else (folder / MANIFEST).exists():
        log.warn_once(
            f"{folder}: this entry of the store is damaged, so its examples are made on demand. "
            "`promptmix prepare` rebuilds it."
        )
    return None


def mark_used(folder: Path) -> None:
    """Touches the manifest, whose time pruning uses. It does nothing in a read-only store."""
    with suppress(OSError):
        os.utime(folder / MANIFEST)


@cache
def _spare_folder() -> tempfile.TemporaryDirectory[str]:
    """For shards that a read-only store cannot take. It lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="promptmix-")
