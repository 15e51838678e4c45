"""The unit of exporting: one split of one task, streamed into one file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...checksums import file_checksum
from ...errors import SourceError, TemplateError
from ...examples.formats import format_of
from ...examples.lazy import LazySplit
from ...examples.text import CONVERSATION, read_batch, text_schema
from ...examples.twins import expand_choices
from ...files import atomic_path
from ...store.prepare import Prepared
from ...store.shard_job import JobFailure, shard_ranges
from ...store.shards import Counts, count_examples
from ..schemas import Schema, count_spelled, json_rows

# The examples' positions in the split, the examples, and their counts.
_Part = tuple[np.ndarray, pa.Table, Counts]


class Written(NamedTuple):
    size: int
    checksum: str
    counts: Counts
    spelled: int


@dataclass(frozen=True)
class ExportJob:
    item: Prepared
    schema: Schema
    # Its suffix names the format.
    path: Path

    @property
    def weight(self) -> int:
        return sum(shard.size for shard in self.item.stored.shards)

    def run(self) -> Written | JobFailure:
        task, schema = self.item.task, self.schema
        format, types = format_of(task), schema.types([task])
        columns = format.uncut_columns(schema.sources(task))
        parts = self._stored() if schema.has_tokens else self._rendered()
        counts, spelled = [], 0
        try:
            with atomic_path(self.path) as scratch, self._writer(scratch, types) as write:
                for numbers, examples, counted in parts:
                    counts.append(counted)
                    if len(examples):
                        if task.score_eval:
                            examples = expand_choices(examples, numbers, columns)
                        examples = format.cut(examples.select(columns), {}, lambda _: [])
                        spelled += count_spelled(examples)
                        write(schema.table(examples, types))
        except (TemplateError, SourceError) as error:
            return JobFailure(f"{error} (split {self.item.split})")
        size = self.path.stat().st_size
        return Written(size, file_checksum(self.path), Counts.total(counts), spelled)

    def _stored(self) -> Iterator[_Part]:
        stored = self.item.stored
        for (numbers, examples), shard in zip(stored.tables(), stored.shards, strict=True):
            yield numbers, examples, shard.counts

    def _rendered(self) -> Iterator[_Part]:
        task, split = self.item.task.base, self.item.split
        rows = task.dataset.source.open(split)
        lazy, done = LazySplit(task, split, rows), 0
        if lazy.data_fingerprint != self.item.rows_fingerprint:
            raise SourceError(
                f"{task.dataset.source.origin()} changed while it was being exported. "
                "Run the command again once it is fully written."
            )
        columns = [*text_schema(task.prompt).names, CONVERSATION]
        for run in shard_ranges(len(rows), max(1, lazy.example_bytes)):
            made = lazy.maker.make(read_batch(rows, run, lazy.maker.renderer.names), columns)
            yield done + np.arange(len(made.table)), made.table, count_examples(made)
            done += len(made.table)

    @contextmanager
    def _writer(self, path: Path, types: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
        if self.path.suffix == ".parquet":
            with pq.ParquetWriter(path, types) as writer:
                yield writer.write_table
            return
        encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
        # A tool call's JSON may hold a lone surrogate, which is written as its escape.
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield lambda table: file.writelines(f"{encode(row)}\n" for row in json_rows(table))
