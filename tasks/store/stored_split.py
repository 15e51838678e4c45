"""One split of one text task in the store: a folder of shards, and a manifest once it is whole."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from .. import settings
from ..checked_file import CheckedFile, is_damage
from ..checksums import seal, unseal
from ..errors import PromptmixError, StoreError
from ..examples.fingerprints import FORMAT_VERSION
from ..files import PARTIAL_SUFFIX, atomic_path
from ..vocabulary.pretrained import PromptFormat
from .scattered import ScatteredReader
from .shards import Counts, Shard, UnreadableShardError, read_shard, write_table

_log = logging.getLogger("promptmix")

MANIFEST = "manifest.json"
_LABEL = "label.json"
# Past either limit, mapping a whole shard is faster than reading single examples from it.
_LONGEST_RUN_PER_SHARD = 1024
_MOST_GAPS_PER_SHARD = 96

# A picklable function that rebuilds the shard for a range of source rows.
Remake = Callable[[range], tuple[pa.Table, Counts]]
_Result = TypeVar("_Result")
# Shards that this process has made again, and could not write.
_unwritten: dict[Path, pa.Table] = {}


def store_root() -> Path:
    return settings.home() / "store" / f"v{FORMAT_VERSION}"


@dataclass(frozen=True)
class Label:
    """Says what a folder is for, for listing and pruning. It is written before any shard."""

    task: str
    split: str
    recipe: str
    # The model that it was made for, and the prompt format if one was chosen.
    model: str | None = None
    prompt_format: PromptFormat | None = None

    @classmethod
    def read(cls, folder: Path) -> "Label | None":
        try:
            return cls(**json.loads((folder / _LABEL).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, folder: Path) -> None:
        stated = {key: value for key, value in asdict(self).items() if value is not None}
        _write(folder / _LABEL, json.dumps(stated).encode())


@dataclass(frozen=True)
class StoredSplit:
    folder: Path
    # The names under which it was first prepared. Its identity is its fingerprint.
    task: str
    split: str
    shards: tuple[Shard, ...]
    # Whether the template reads a column that the rows do not have.
    lacks_columns: bool = False
    # Rebuilds a damaged shard. Without it, damage is an error.
    remake: Remake | None = field(default=None, compare=False, repr=False)

    @classmethod
    def described(cls, folder: Path, remake: Remake | None = None) -> "StoredSplit | None":
        """The split that the manifest in `folder` describes, without checking its shards."""
        try:
            manifest = unseal((folder / MANIFEST).read_bytes())
            shards = tuple(map(Shard.from_json, manifest["shards"]))
            task, split = manifest["task"], manifest["split"]
            return cls(folder, task, split, shards, manifest["lacks_columns"], remake)
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @classmethod
    def open(cls, folder: Path, remake: Remake | None = None) -> "StoredSplit | None":
        """The split in `folder`, or None unless every shard is there at its full size."""
        stored = cls.described(folder, remake)
        with suppress(OSError):
            if stored is not None and all(
                (folder / shard.file).stat().st_size == shard.size for shard in stored.shards
            ):
                return stored
        return None

    def commit(self) -> None:
        """Marks the split as whole, and clears away what killed runs left in its folder."""
        self._write_manifest()
        for leftover in self.folder.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink(missing_ok=True)

    def _write_manifest(self) -> None:
        manifest = {
            "format": FORMAT_VERSION,
            "task": self.task,
            "split": self.split,
            "shards": list(map(asdict, self.shards)),
            "lacks_columns": self.lacks_columns,
        }
        _write(self.folder / MANIFEST, seal(manifest))

    def mark_used(self) -> None:
        """Touches the manifest, whose time pruning uses. It does nothing in a read-only store."""
        with suppress(OSError):
            os.utime(self.folder / MANIFEST)

    @property
    def fingerprint(self) -> str:
        return self.folder.name

    @cached_property
    def counts(self) -> Counts:
        return Counts.total(shard.counts for shard in self.shards)

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each shard's first example, and then the number of examples."""
        return np.cumsum([0, *(shard.counts.examples for shard in self.shards)])

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def example_bytes(self) -> int:
        return max(1, sum(shard.size for shard in self.shards) // max(1, len(self)))

    def choice_counts(self) -> np.ndarray:
        tables = (self.table(shard, ["answer_choices"]) for shard in range(len(self.shards)))
        lists = (chunk for table in tables for chunk in table["answer_choices"].chunks)
        return np.concatenate([np.zeros(0, np.int32), *(np.diff(x.offsets) for x in lists)])

    def path(self, shard: int) -> Path:
        return self.folder / self.shards[shard].file

    def table(self, shard: int, columns: Sequence[str] | None = None) -> pa.Table:
        return self._read_with_repair(lambda: self._table(shard, columns))

    def tables(self) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Each shard in source order, with the indices of its examples."""
        for shard, (start, stop) in enumerate(pairwise(self.starts)):
            yield np.arange(start, stop), self.table(shard)

    def take(self, indices: np.ndarray, columns: Sequence[str] | None = None) -> pa.Table:
        """The examples at `indices`, in that order. Ascending ones need no further copy."""
        if (indices[1:] < indices[:-1]).any():
            order = np.argsort(indices, kind="stable")
            return self.take(indices[order], columns).take(np.argsort(order))
        if len(indices) and not 0 <= indices[0] <= indices[-1] < len(self):
            raise IndexError(f"{self.task} has {len(self)} examples in {self.split}")
        bounds = indices.searchsorted(self.starts)
        counts = bounds[1:] - bounds[:-1]
        shards, ends = counts.nonzero()[0].tolist(), bounds.tolist()
        within = indices - self.starts[:-1].repeat(counts)
        gaps = np.count_nonzero(indices[1:] - indices[:-1] != 1)
        if not gaps and len(indices) > _LONGEST_RUN_PER_SHARD * len(shards):
            parts = (self.table(n, columns).slice(within[ends[n]], counts[n]) for n in shards)
            return pa.concat_tables(parts)
        if gaps <= _MOST_GAPS_PER_SHARD * len(shards):
            positions = within.tolist()
            wanted = {n: positions[ends[n] : ends[n + 1]] for n in shards}
            return self._read_with_repair(lambda: self._take_few(wanted, columns))
        return pa.concat_tables(
            self.table(n, columns).take(within[ends[n] : ends[n + 1]]) for n in shards
        )

    def _take_few(self, wanted: dict[int, list[int]], columns: Sequence[str] | None) -> pa.Table:
        if not _unwritten:
            return self._scattered.read(wanted, columns)
        tables = []
        for in_memory, run in groupby(wanted or [0], lambda n: self.path(n) in _unwritten):
            if in_memory:
                for n in run:
                    tables.append(self._table(n, columns).take(np.array(wanted.get(n, []), int)))
            else:
                tables.append(self._scattered.read({n: wanted[n] for n in run if wanted}, columns))
        return pa.concat_tables(tables)

    def _table(self, shard: int, columns: Sequence[str] | None) -> pa.Table:
        if (table := _unwritten.get(self.path(shard))) is None:
            return read_shard(self._file(shard), columns)
        return table.select(columns) if columns else table

    def _file(self, shard: int) -> CheckedFile:
        return self._remade.get(shard, self.shards[shard]).at(self.path(shard))

    def _read_with_repair(self, read: Callable[[], _Result]) -> _Result:
        rebuilt = set()
        while True:
            try:
                return read()
            except UnreadableShardError as error:
                if self.remake is None or error.path in rebuilt or not is_damage(error.cause):
                    raise
                self._rebuild(error, self.remake)
                rebuilt.add(error.path)

    def _rebuild(self, error: UnreadableShardError, remake: Remake) -> None:
        """Rebuilds a shard, with no lock: every process writes the same bytes, atomically."""
        number = [shard.file for shard in self.shards].index(error.path.name)
        old = self.shards[number]
        try:
            table, counts = remake(old.rows)
        except PromptmixError as failure:
            raise StoreError(f"{error.problem} It cannot be made again. {failure}") from None
        if counts.examples != old.counts.examples:
            raise StoreError(
                f"{error.problem} Its rows give other examples now. "
                f"Delete {self.folder} and run the command again."
            )
        try:
            new = self._remade[number] = write_table(error.path, table, counts)
            listed = StoredSplit.described(self.folder)
            if listed is not None and new not in listed.shards:
                shards = tuple(new if each.file == new.file else each for each in listed.shards)
                replace(listed, shards=shards)._write_manifest()
            _log.warning("%s It was made again.", error.problem)
        except OSError as failure:
            _unwritten[error.path] = table
            _log.warning(
                "%s It was made again for this run only (%s).", error.problem, failure.strerror
            )
        self._scattered.forget(number)

    @cached_property
    def _remade(self) -> dict[int, Shard]:
        """Rebuilt shards, whose bytes may differ from those of another release or Arrow version."""
        return {}

    @cached_property
    def _scattered(self) -> ScatteredReader:
        return ScatteredReader(self._file)


def find_stored(folder: Path, remake: Remake) -> StoredSplit | None:
    """The stored split, or None, in which case the caller makes its examples on demand."""
    if (stored := StoredSplit.open(folder, remake)) is not None:
        stored.mark_used()
    elif (folder / MANIFEST).exists():
        _warn_of_lost_entry(folder)
    return stored


@cache
def _warn_of_lost_entry(folder: Path) -> None:
    _log.warning(
        "%s: this entry of the store is damaged, so its examples are made on demand. "
        "`promptmix prepare` rebuilds it.",
        folder,
    )


def _write(path: Path, content: bytes) -> None:
    # The scratch file goes missing only if another run has just finished this folder.
    with suppress(FileNotFoundError), atomic_path(path) as scratch:
        scratch.write_bytes(content)
