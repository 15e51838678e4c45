"""What the readers of binary formats share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from ...system.errors import SourceError, first_line
from ...system.text_files import COMPRESSIONS, open_bytes

# A file may expand to the larger of these. Real data stays far below the ratio.
MAX_UNPACKED_BYTES = 2**30
_MAX_RATIO = 200


def check_expansion(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES and size > _MAX_RATIO * path.stat().st_size:
        raise SourceError(
            f"{path}: it expands to more than {_MAX_RATIO} times its size, and more than "
            f"{MAX_UNPACKED_BYTES:,} bytes. Save it without compression."
        )


@contextmanager
def unpacked(path: Path, kind: str, *faults: type[Exception]) -> Iterator[Path]:
    """Yields the file, decompressed if need be. `faults` are the errors that mean it is damaged."""
    with open_bytes(path) as file:  # Arrow would call a missing or empty file damaged.
        if not file.read(1):
            raise SourceError(f"{path}: the file is empty. Copy or save it again.")
    try:
        if path.suffix.lower() in COMPRESSIONS:
            with tempfile.TemporaryDirectory() as folder:
                _unpack(path, target := Path(folder, path.stem))
                yield target
        else:
            yield path
    except (OSError, EOFError, pa.ArrowException, *faults) as error:
        raise SourceError(
            f"{path}: not a whole {kind} file ({first_line(error)}). Copy or save it again."
        ) from error


def _unpack(path: Path, target: Path) -> None:
    with target.open("wb") as copy, open_bytes(path) as packed:
        while block := packed.read(2**20):
            copy.write(block)
            check_expansion(path, copy.tell())


def plain_schema(stored: pa.Schema) -> pa.Schema:
    return pa.schema(map(_plain, stored), stored.metadata)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)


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
