"""JSON Lines files as Arrow batches."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ...errors import SourceError
from ...tables import read_lines
from .json_paths import rows_at
from .json_rows import DECODER, Values, read_rows, unreadable
from .options import ReadOptions

_AS_ARRAY = "If the file is one JSON array, change .jsonl to .json in its name."


def read(*paths: Path, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    def rows(path: Path) -> Values:
        return rows_at(path, _values(path), options.rows_at)

    return read_rows(paths, rows, "Write one JSON object on each line.")


def _values(path: Path) -> Values:
    for line, text in enumerate(read_lines(path), 1):
        if text.isspace():
            continue
        try:
            value = DECODER.decode(text)
        except json.JSONDecodeError as error:
            is_array = line == 1 and text.lstrip().startswith("[")
            raise SourceError(
                f"{path}:{line}: not valid JSON ({error.msg}, column {error.pos + 1}). "
                + (_AS_ARRAY if is_array else "Write one whole JSON object on each line.")
            ) from None
        except (ValueError, RecursionError) as error:
            raise unreadable(path, line, error) from None
        yield line, value, len(text)
