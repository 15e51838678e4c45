"""The unit of preparing: a run of a dataset's rows, read once for all its templates."""

import functools
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from .. import settings
from ..errors import SourceError, TemplateError
from ..examples.lazy import LazySplit
from ..examples.text import read_batch
from ..experiment.specs import TaskSpec
from ..sources import Rows, Source
from ..vocabulary.repeats import repeating_text
from .shards import Counts, Shard, count_examples, find_shard, shard_name, write_shard

_MAX_SHARD_ROWS = 4096
_MAX_SHARD_SOURCE_BYTES = 2**24
_SAMPLED_ROWS = 256


def row_bytes(rows: Rows) -> int:
    """The size of a typical row, from rows spread over the split."""
    sample = rows.take(range(0, len(rows), max(1, len(rows) // _SAMPLED_ROWS)))
    return max(1, int(sample.nbytes) // max(1, len(sample)))


def shard_ranges(row_count: int, bytes_per_row: int) -> list[range]:
    """Even runs of rows, of which there is at least one. They depend on the source alone."""
    fitting = max(1, _MAX_SHARD_SOURCE_BYTES // bytes_per_row)
    # A power of two, so that a small difference in the estimate seldom moves a boundary.
    most = min(_MAX_SHARD_ROWS, 2 ** (fitting.bit_length() - 1))
    count = max(1, -(-row_count // most))
    return [range(row_count * i // count, row_count * (i + 1) // count) for i in range(count)]


@dataclass(frozen=True)
class JobFailure:
    """Returned and not raised, so that a broken source or template stops no other job."""

    message: str


@dataclass(frozen=True)
class ShardJob:
    source: Source
    split: str
    rows_fingerprint: str
    rows: range
    # Each text task with its folder in the store.
    tasks: tuple[tuple[TaskSpec, Path], ...]
    weight: int

    def run(self) -> list[Shard | JobFailure]:
        """For each task, its shard or what is wrong with it."""
        try:
            rows = open_rows(self.source, self.split, self.rows_fingerprint)
            splits = [_split(task, self.split, rows, folder) for task, folder in self.tasks]
            names = frozenset[str]().union(*(split.maker.renderer.names for split in splits))
            batch = read_batch(rows, self.rows, names)
        except SourceError as error:
            return [JobFailure(str(error))] * len(self.tasks)

        results: list[Shard | JobFailure] = []
        with repeating_text(len(splits) > 1):
            for split, (_, folder) in zip(splits, self.tasks, strict=True):
                path = folder / shard_name(self.rows)
                try:
                    # Another run may have written the shard already.
                    results.append(find_shard(path) or write_shard(path, split.of_rows(batch)))
                except (TemplateError, SourceError) as error:
                    results.append(JobFailure(str(error)))
        return results


def make_shard(split: LazySplit, rows: range) -> tuple[pa.Table, Counts]:
    examples = split.of_rows(rows)
    return examples.table, count_examples(examples)


def remake_shard(
    task: TaskSpec, split: str, rows_fingerprint: str, folder: Path, rows: range
) -> tuple[pa.Table, Counts]:
    """Like `make_shard`, for a process that has not opened the source."""
    lazy = LazySplit(task, split, open_rows(task.dataset.source, split, rows_fingerprint))
    if lazy.fingerprint != folder.name:
        raise SourceError(f"The rows or the vocabulary of {task.name} have changed. Run it again.")
    return make_shard(lazy, rows)


def open_rows(source: Source, split: str, fingerprint: str) -> Rows:
    """The rows that a job was planned for, opened once in a process."""
    return _open(source, split, fingerprint, settings.home())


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
