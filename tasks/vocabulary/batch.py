"""Arrow strings to Arrow lists of ids."""

from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor


class BatchEncoder:
    def __init__(self, processor: SentencePieceProcessor, newline: str | None) -> None:
        self._processor = processor
        self._newline = newline

    def encode(self, texts: pa.StringArray, suffix: list[int]) -> pa.ListArray:
        rows = _utf8_rows(texts)
        if self._newline:
            rows = [row.replace(b"\n", self._newline.encode()) for row in rows]
        encoded = [ids + suffix for ids in self._processor.encode(rows, num_threads=1)]
        lengths = np.fromiter(map(len, encoded), np.int32, len(rows))
        return _list_array(np.fromiter(chain.from_iterable(encoded), np.int32), lengths)


def _utf8_rows(texts: pa.StringArray) -> list[bytes]:
    if isinstance(texts, pa.ChunkedArray):
        return [row for chunk in texts.chunks for row in _utf8_rows(chunk)]
    if not len(texts):
        return []
    if texts.null_count or texts.type not in (pa.string(), pa.large_string()):
        raise ValueError(f"expected strings and no null, got {texts.type}, {texts.null_count} null")
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32 if texts.type == pa.string() else np.int64)
    offsets = offsets[texts.offset : texts.offset + len(texts) + 1]
    text = bytes(memoryview(data)[offsets[0] : offsets[-1]])
    return [text[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]


def _list_array(ids: NDArray[np.int32], lengths: NDArray[np.integer]) -> pa.ListArray:
    """Built from buffers, because `pa.array` imports pandas."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    values = pa.Array.from_buffers(pa.int32(), len(ids), [None, pa.py_buffer(ids)])
    return pa.Array.from_buffers(
        pa.list_(pa.int32()), len(lengths), [None, pa.py_buffer(offsets)], children=[values]
    )
