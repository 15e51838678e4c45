"""The unit of preparing: a run of a dataset's rows, read once for all its templates."""

import functools
from dataclasses import dataclass
from pathlib import Path

from .. import settings
from ..errors import SourceError
from ..examples.index.scan import ScanFailure, ScanJob, Visitor
from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..prompts.rows import RowBatch
from ..sources import Rows, Source
from .entry import EntryManifest, despite_sweeps, receipt_path, shard_name, write_shard
from .stored_split import Make


@dataclass(frozen=True)
class ShardJob:
    """It holds specs and not open splits, so that a worker compiles each template only once."""

    split: str
    rows_fingerprint: str
    rows: range
    # Text tasks of one dataset, each with the folder of its entry.
    tasks: tuple[tuple[TaskSpec, Path], ...]
    make: Make
    weight: int
    # What relative paths start from. A Beam worker copies `reads` there, and `writes` back.
    root: Path = Path()
    reads: tuple[Path, ...] = ()

    @property
    def writes(self) -> list[Path]:
        shards = [folder / shard_name(self.rows) for _, folder in self.tasks]
        return [*shards, *map(receipt_path, shards)]

    def run(self) -> list[EntryManifest | str]:
        """For each task, its shard's receipt or what is wrong with it."""
        try:
            source = self.tasks[0][0].dataset.source
            rows = _open(source, self.split, self.rows_fingerprint, settings.home())
            paths = {
                _split(task, self.split, rows, folder): self.root / folder / shard_name(self.rows)
                for task, folder in self.tasks
            }
        except SourceError as error:
            return [str(error)] * len(self.tasks)
        visits = ScanJob(list(paths), self.rows, _ShardWriter(paths, self.make)).run()
        results = (visit.result for visit in sorted(visits, key=lambda visit: visit.place))
        return [str(each.error) if isinstance(each, ScanFailure) else each for each in results]


@dataclass(frozen=True)
class _ShardWriter(Visitor[LazySplit, EntryManifest]):
    paths: dict[LazySplit, Path]
    make: Make

    def visit(self, split: LazySplit, batch: RowBatch) -> EntryManifest:
        receipt = write_shard(self.paths[split], *self.make(split, batch))
        despite_sweeps(lambda: receipt.write(receipt_path(self.paths[split])))
        return receipt


@functools.lru_cache(maxsize=256)
def _split(task: TaskSpec, split: str, rows: Rows, folder: Path) -> LazySplit:
    """`folder` is part of the key because it changes with the rows that shots come from."""
    return LazySplit(task, split, rows)


@functools.lru_cache(maxsize=8)
def _open(source: Source, split: str, fingerprint: str, home: Path) -> Rows:
    """`home` is part of the key because the rows are read from a copy under it."""
    rows = source.open(split)
    if rows.fingerprint != fingerprint:
        raise SourceError(
            f"{source.origin()}: split {split} changed while it was being prepared, or differs "
            "on this worker. Run the command again once it is fully written."
        )
    return rows
