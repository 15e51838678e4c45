"""Arrow strings to Arrow lists of ids: from the cache where that is exact, else SentencePiece."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from .cache import PhraseCache
from .words import word_encoder

WARM_UP_BYTES = 200_000
"""Text that goes straight to SentencePiece first: about what building the cache's tables costs."""
SMALLEST_CACHED_BATCH = 2_000
"""Bytes below which the cache's fixed cost outweighs what it saves."""

BYTES_PER_STEP = 1 << 20
"""A batch is worked through in steps, so that temporary arrays stay small."""

_END_OF_ROW = -1


class BatchEncoder:
    def __init__(self, processor: SentencePieceProcessor, newline: str | None) -> None:
        self._processor = processor
        self._newline = newline.encode() if newline else None
        self._bytes_seen = 0

    def encode(self, texts: pa.StringArray, eos: bool) -> pa.ListArray:
        steps = [self._encode_rows(rows) for rows in _steps_of_rows(texts)]
        ids = np.concatenate([np.empty(0, np.int32), *steps])
        is_end = ids == _END_OF_ROW
        ends = np.flatnonzero(is_end)
        if eos:
            ids[ends] = self._processor.eos_id()
            return _list_array(ids, ends + 1)
        return _list_array(ids[~is_end], ends - np.arange(len(ends)))

    @cached_property
    def _cache(self) -> PhraseCache | None:
        words = word_encoder(self._processor)
        return PhraseCache(words) if words else None

    def _encode_rows(self, rows: list[bytes]) -> NDArray[np.int32]:
        """The ids of all the rows, with _END_OF_ROW after each."""
        if self._newline:
            rows = [row.replace(b"\n", self._newline) for row in rows]
        size = sum(map(len, rows))
        self._bytes_seen += size
        if size > SMALLEST_CACHED_BATCH and self._bytes_seen > WARM_UP_BYTES and self._cache:
            return self._encode_cached(rows, self._cache)
        # Given a list, SentencePiece would start a thread, which is slow for a few rows.
        encoded = list(map(self._processor.encode, rows))
        for ids in encoded:
            ids.append(_END_OF_ROW)
        return np.fromiter(chain.from_iterable(encoded), np.int32)

    def _encode_cached(self, rows: list[bytes], cache: PhraseCache) -> NDArray[np.int32]:
        ids, ends, doubtful = cache.encode(rows)
        parts, done = [], 0
        for row in doubtful:
            start = ends[row - 1] + 1 if row else 0
            parts += [ids[done:start], np.array(self._processor.encode(rows[row]), np.int32)]
            done = ends[row]
        return np.concatenate([*parts, ids[done:]]) if parts else ids


def _steps_of_rows(texts: pa.StringArray) -> Iterator[list[bytes]]:
    """The texts in UTF-8, in lists of about BYTES_PER_STEP."""
    if texts.null_count or texts.type not in (pa.string(), pa.large_string()):
        raise ValueError(f"expected strings and no null, got {texts.type}, {texts.null_count} null")
    for chunk in filter(len, texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]):
        _, offset_buffer, data = chunk.buffers()
        offset_type = np.int32 if chunk.type == pa.string() else np.int64
        offsets = np.frombuffer(offset_buffer, offset_type, chunk.offset + len(chunk) + 1)
        offsets = offsets[chunk.offset :]
        steps = np.flatnonzero(np.diff((offsets[:-1] - offsets[0]) // BYTES_PER_STEP)) + 1
        for first, last in pairwise([0, *steps.tolist(), len(chunk)]):
            text = bytes(memoryview(data)[offsets[first] : offsets[last]])
            bounds = (offsets[first : last + 1] - offsets[first]).tolist()
            yield [text[start:end] for start, end in pairwise(bounds)]


def _list_array(ids: NDArray[np.int32], stops: NDArray[np.intp]) -> pa.ListArray:
    """Built from buffers, because `pa.array` imports pandas."""
    offsets = np.concatenate([[0], stops]).astype(np.int32)
    values = pa.Array.from_buffers(pa.int32(), len(ids), [None, pa.py_buffer(ids)])
    return pa.Array.from_buffers(
        pa.list_(pa.int32()), len(stops), [None, pa.py_buffer(offsets)], children=[values]
    )
