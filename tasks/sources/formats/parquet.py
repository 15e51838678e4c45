"""Parquet files as Arrow batches."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import SourceError
from .batching import BATCH_BYTES, BATCH_ROWS
from .options import ReadOptions

_SAMPLED_ROWS = 64


def count(path: Path) -> int:
    with _open(path) as file:
        return int(file.metadata.num_rows)


def read(path: Path, *, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The file's batches, after an empty one that carries the schema."""
    with _open(path) as file:
        stored = file.schema_arrow
        schema = pa.schema(map(_plain, stored), stored.metadata)
        yield pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)
        for number in range(file.num_row_groups):
            rows = _rows_per_batch(file, number)
            for batch in file.iter_batches(rows, row_groups=[number], use_threads=False):
                yield batch if schema == stored else batch.cast(schema)


def _rows_per_batch(file: pq.ParquetFile, number: int) -> int:
    group = file.metadata.row_group(number)
    row_bytes = group.total_byte_size / max(group.num_rows, 1)
    if group.num_rows > 16 * _SAMPLED_ROWS:
        # That size counts a repeated passage once, and a batch of text cannot pass 2 GB.
        for sample in islice(file.iter_batches(_SAMPLED_ROWS, [number], use_threads=False), 1):
            plain = sample.cast(pa.schema(map(_plain, sample.schema)))
            row_bytes = max(row_bytes, plain.nbytes / _SAMPLED_ROWS)
    return int(min(max(BATCH_BYTES / max(row_bytes, 1), 1), BATCH_ROWS))


def _plain(field: pa.Field) -> pa.Field:
    """The field without dictionary encoding, which would tie each batch to those before it."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        return _plain(field.with_type(kind.value_type))
    if pa.types.is_string_view(kind):
        return field.with_type(pa.string())
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_plain, kind)))
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_plain(kind.value_field)))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_plain(kind.value_field)))
    return field


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with ExitStack() as stack:
            file: BinaryIO = stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".gz":
                packed = gzip.GzipFile(fileobj=file)
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(packed, file)
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise SourceError(f"{path}: {error.strerror}. Check the path.") from error
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise SourceError(
            f"{path}: not a whole Parquet file ({cause}). Copy or save it again."
        ) from error
