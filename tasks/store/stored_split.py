"""One split of one text task in the store: a folder of shards, and a manifest once it is whole."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from .. import settings
from ..examples.fingerprints import FORMAT_VERSION
from ..files import PARTIAL_SUFFIX, atomic_path
from .scattered import ScatteredReader
from .shards import Counts, Shard, read_shard

MANIFEST = "manifest.json"
_LABEL = "label.json"
# With more gaps than this between the examples wanted of it, a shard is quicker to map.
_MOST_GAPS_PER_SHARD = 32


def store_root() -> Path:
    return settings.home() / "store" / f"v{FORMAT_VERSION}"


@dataclass(frozen=True)
class Label:
    """Says what a folder is for, from before its first shard, to whoever lists or prunes."""

    task: str
    split: str
    recipe: str

    @classmethod
    def read(cls, folder: Path) -> "Label | None":
        try:
            return cls(**json.loads((folder / _LABEL).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, folder: Path) -> None:
        _write_json(folder / _LABEL, asdict(self))


@dataclass(frozen=True)
class StoredSplit:
    folder: Path
    # The names under which it was first prepared. Its identity is its fingerprint.
    task: str
    split: str
    shards: tuple[Shard, ...]
    # Whether the template reads a column that the rows do not have.
    lacks_columns: bool = False

    @classmethod
    def open(cls, folder: Path) -> "StoredSplit | None":
        """The split in `folder`, or None unless every shard is there at its full size."""
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            shards = tuple(map(Shard.from_json, manifest["shards"]))
            if all((folder / shard.file).stat().st_size == shard.size for shard in shards):
                task, split = manifest["task"], manifest["split"]
                return cls(folder, task, split, shards, manifest["lacks_columns"])
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def commit(self) -> None:
        """Marks the split as whole, and clears away what killed runs left in its folder."""
        manifest = {"format": FORMAT_VERSION, **asdict(self)}
        del manifest["folder"]
        _write_json(self.folder / MANIFEST, manifest)
        for leftover in self.folder.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink(missing_ok=True)

    def mark_used(self) -> None:
        """Pruning goes by the manifest's time. A read-only store is still usable."""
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
        lists = (chunk for _, table in self.tables() for chunk in table["answer_choices"].chunks)
        return np.concatenate([np.zeros(0, np.int32), *(np.diff(x.offsets) for x in lists)])

    def path(self, shard: int) -> Path:
        return self.folder / self.shards[shard].file

    def table(self, shard: int) -> pa.Table:
        return read_shard(self.path(shard))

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
        shards = (bounds[1:] > bounds[:-1]).nonzero()[0].tolist()
        wanted = {n: indices[bounds[n] : bounds[n + 1]] - self.starts[n] for n in shards}
        if np.count_nonzero(indices[1:] - indices[:-1] != 1) <= _MOST_GAPS_PER_SHARD * len(shards):
            return self._scattered.read(wanted, columns)
        tables = ((self.table(shard), within) for shard, within in wanted.items())
        return pa.concat_tables(t.select(columns or t.column_names).take(at) for t, at in tables)

    @cached_property
    def _scattered(self) -> ScatteredReader:
        return ScatteredReader(self.path)


def _write_json(path: Path, value: object) -> None:
    # The scratch file goes missing only if another run has just finished this folder.
    with suppress(FileNotFoundError), atomic_path(path) as scratch:
        scratch.write_text(json.dumps(value), encoding="utf-8")
