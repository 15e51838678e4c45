"""Rows of long texts, as a row for each piece. Pieces are the same for every tokenizer."""

import math
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ..system.errors import SourceError
from ..system.home_cache import record_path
from ..system.progress import progress
from .arrow.file import ArrowFile
from .arrow.types import is_text
from .copies import kept_copy
from .facts import Repairs
from .rows import Rows

# Where a piece may end, from best to worst: after a paragraph, a line, a sentence or a word.
_ENDS = [re.compile(rf"(?s).*{end}") for end in (r"\n\n", r"\n", r"([.?!]\s|\u3002)", r"\s")]
_BYTES_AT_ONCE = 2**22
# Columns that say how many pieces of its text come before a piece, and how many there are.
_PLACE = ("_piece", "_pieces")


def pieces_of(text: str, length: int) -> Iterator[str]:
    """Pieces of up to `length` characters, not counting the white space that ends all but the last.

    That is the text's own, or a space where it had none.
    """
    text, start = text.rstrip(), 0
    while (left := len(text) - start) > length:
        # Even sizes, so that the last piece is no scrap.
        size = math.ceil(left / math.ceil(left / length))
        ends = (pattern.match(text, start + size // 2, start + size + 1) for pattern in _ENDS)
        end = next((found.end() for found in ends if found), start + size)
        yield text[start:end] + " " * (not text[end - 1].isspace())
        start = end
    yield text[start:]


def divided(rows: Rows, length: int, origin: str) -> Rows:
    """Each piece of the column `text`, with the other columns of its row."""
    schema = rows.read(0, 0).schema
    names = [x.name for x in schema if x.name.casefold() == "text" and is_text(x.type)]
    if not names:
        raise SourceError(
            f"{origin}: the shape 'text' reads a column of strings named 'text', and the data has "
            f"{', '.join(rows.columns[:20])}. Give one that name with the setting `rename`."
        )
    return Rows(origin, partial(_files, rows, names[0], length, origin), Repairs())


def whole_texts(rows: Rows, drawn: np.ndarray) -> np.ndarray:
    """The pieces of the texts that hold the `drawn` ones, text by text until there are as many."""
    found, places = set[int](), rows.take(drawn, _PLACE).to_pydict()
    for row, before, count in zip(drawn, *places.values(), strict=True):
        if len(found) < len(drawn):
            found.update(range(row - before, row - before + count))
    return np.array(list(found), np.int64)


def _files(rows: Rows, name: str, length: int, origin: str) -> list[ArrowFile]:
    def batches() -> Iterator[pa.RecordBatch]:
        step = 1 + _BYTES_AT_ONCE // rows.row_bytes
        with progress(f"Dividing the texts of {origin}", len(rows)) as advance:
            for start in range(0, len(rows), step):
                table = rows.read(start, start + step)
                own = [list(pieces_of(text or "", length)) for text in table[name].to_pylist()]
                lists = pa.array(own, pa.list_(pa.string()))
                place = table.column_names.index(name)
                # Emptied first, or a book would be copied once for each of its pieces.
                others = table.set_column(place, name, pa.nulls(len(table)))
                repeated = others.take(lists.value_parent_indices())
                places = [[at, len(each)] for each in own for at in range(len(each))]
                for column, values in zip(_PLACE, np.array(places).T, strict=True):
                    repeated = repeated.append_column(column, pa.array(values))
                yield from repeated.set_column(place, name, lists.flatten()).to_batches()
                advance(len(table))

    return [kept_copy(record_path("pieces", rows.fingerprint, length, _PLACE), batches(), origin)]
