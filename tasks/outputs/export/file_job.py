"""The unit of exporting: one split of one task, streamed into one file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...examples.features import export_columns, feature_schema, task_features
from ...experiment.specs import TaskSpec
from ...files import atomic_path
from ...store.stored_split import StoredSplit

_JSON_ROWS_AT_ONCE = 256


def export_schema(task: TaskSpec) -> pa.Schema:
    return export_columns(feature_schema(task).empty_table()).schema


@dataclass(frozen=True)
class ExportJob:
    task: TaskSpec
    stored: StoredSplit
    # Its suffix names the format.
    path: Path

    @property
    def weight(self) -> int:
        return sum(shard.size for shard in self.stored.shards)

    def run(self) -> int:
        """The size of the file."""
        write = {".parquet": self._write_parquet, ".jsonl": self._write_jsonl}[self.path.suffix]
        with atomic_path(self.path) as scratch:
            write(scratch)
            return scratch.stat().st_size

    def _tables(self) -> Iterator[pa.Table]:
        for numbers, examples in self.stored.tables():
            if len(examples):
                yield export_columns(task_features(self.task, examples, numbers))

    def _write_parquet(self, path: Path) -> None:
        with pq.ParquetWriter(path, export_schema(self.task)) as writer:
            for table in self._tables():
                writer.write_table(table)

    def _write_jsonl(self, path: Path) -> None:
        encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
        with path.open("w", encoding="utf-8", newline="\n") as file:
            for table in self._tables():
                for batch in table.to_batches(_JSON_ROWS_AT_ONCE):
                    file.writelines(f"{encode(row)}\n" for row in batch.to_pylist())
