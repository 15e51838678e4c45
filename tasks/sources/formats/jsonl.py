"""JSON Lines files as Arrow batches."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ...errors import SourceError
from ...tables import read_lines
from .json_rows import DECODER, Values, read_rows, unreadable


def read(*paths: Path) -> Iterator[pa.RecordBatch]:
    return read_rows(paths, _values, "Write one JSON object on each line.")


def _values(path: Path) -> Values:
    for line, text in enumerate(read_lines(path), 1):
        if text.isspace():
            continue
        try:
            value = DECODER.decode(text)
        except json.JSONDecodeError as error:
            raise SourceError(
                f"{path}:{line}: not valid JSON ({error.msg}, column {error.pos + 1}). "
                "Write one whole JSON object on each line."
            ) from None
        except (ValueError, RecursionError) as error:
            raise unreadable(path, line, error) from None
        yield line, value, len(text)
