"""Parquet files as Arrow batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .batching import BATCH_BYTES, BATCH_ROWS
from .binary import empty_batch, plain_schema, unpacked
from .options import ReadOptions

_SAMPLED_ROWS = 64


def count(path: Path) -> int:
    with _open(path) as file:
        return int(file.metadata.num_rows)


def read(path: Path, *, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The file's batches, after an empty one that carries the schema."""
    with _open(path) as file:
        stored = file.schema_arrow
        schema = plain_schema(stored)
        yield empty_batch(schema)
        for number in range(file.num_row_groups):
            rows = _rows_per_batch(file, number)
            for batch in file.iter_batches(rows, row_groups=[number], use_threads=False):
                yield batch if schema == stored else batch.cast(schema)


def _rows_per_batch(file: pq.ParquetFile, number: int) -> int:
    group = file.metadata.row_group(number)
    row_bytes = group.total_byte_size / max(group.num_rows, 1)
    if group.num_rows > 16 * _SAMPLED_ROWS:
        # Dictionary encoding counts a repeated passage once, so measure a sample too: a batch of
        # text must stay under 2 GB.
        for sample in islice(file.iter_batches(_SAMPLED_ROWS, [number], use_threads=False), 1):
            plain = sample.cast(plain_schema(sample.schema))
            row_bytes = max(row_bytes, plain.nbytes / _SAMPLED_ROWS)
    return int(min(max(BATCH_BYTES / max(row_bytes, 1), 1), BATCH_ROWS))


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    with unpacked(path, "Parquet") as plain, plain.open("rb") as file:
        yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
