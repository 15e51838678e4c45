"""Arrow files, as a stream (which `save_to_disk` writes) or with a footer (Feather 2)."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ...system.errors import SourceError
from .batching import BATCH_BYTES, BATCH_ROWS
from .binary import check_expansion, empty_batch, plain_schema, unpacked
from .json.shape import MAX_DEPTH, TOO_DEEP
from .options import ReadOptions
from .tables import MAX_COLUMNS

_FILE_MARK = b"ARROW1"


def read(path: Path, *, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The file's batches, after an empty one that carries the schema."""
    with unpacked(path, "Arrow", UnicodeError) as plain, pa.OSFile(str(plain)) as file:
        has_footer = file.read(len(_FILE_MARK)) == _FILE_MARK
        file.seek(0)
        if has_footer:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(file)
        _check_limits(path, reader.schema)
        schema, size = plain_schema(reader.schema), 0
        yield empty_batch(schema)
        for batch in batches:
            # Later reads trust the offsets.
            batch.validate(full=True)
            rows = min(max(BATCH_BYTES * len(batch) // max(batch.nbytes, 1), 1), BATCH_ROWS)
            for start in range(0, len(batch), rows):
                piece = batch.slice(start, rows)
                piece = piece if schema == batch.schema else piece.cast(schema)
                check_expansion(path, size := size + piece.nbytes)
                yield piece


def _check_limits(path: Path, schema: pa.Schema) -> None:
    if len(schema) > MAX_COLUMNS:
        raise SourceError(f"{path}: it has more than {MAX_COLUMNS:,} columns. Remove unused ones.")
    if any(_depth(kind) > MAX_DEPTH for kind in schema.types):
        raise SourceError(f"{path}: {TOO_DEEP}")


def _depth(kind: pa.DataType) -> int:
    return 1 + max((_depth(kind.field(n).type) for n in range(kind.num_fields)), default=0)
