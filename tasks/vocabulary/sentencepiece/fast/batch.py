"""Arrow strings to Arrow lists of ids: from the cache where that is exact, else SentencePiece."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sentencepiece import SentencePieceProcessor

from .hash_table import Ints
from .phrases import PhraseCache
from .repeats import phrase_caches
from .rows import Ids, RowEncoder
from .words import WordEncoder, word_encoder

WARM_UP_BYTES = 200_000
"""Text that goes straight to SentencePiece first: about what building the cache's tables costs."""
SMALLEST_CACHED_BATCH = 10_000
"""Bytes below which the cache's fixed cost outweighs what it saves."""

BYTES_PER_STEP = 1 << 20
"""A batch is worked through in steps, so that temporary arrays stay small."""
BYTES_PER_PART = 1 << 17
"""A row longer than a step is worked through in parts."""

# Arrays here are built from buffers, because `pa.array` and `pa.scalar` import pandas.
_SPACE = pa.LargeStringArray.from_buffers(
    1, pa.py_buffer(np.arange(2, dtype=np.int64)), pa.py_buffer(b" ")
)[0]


class BatchEncoder:
    def __init__(self, processor: SentencePieceProcessor, newline: str | None) -> None:
        self._processor = processor
        self._newline = newline
        self._bytes_seen = 0
        # A pool: each call takes an encoder out while it runs. Unlike a lock, this survives a fork
        # or an interrupt.
        self._idle: list[RowEncoder] = []

    def encode(self, texts: pa.StringArray, eos: bool) -> pa.ListArray:
        steps = [self._encode_step(*step) for step in _steps(texts, self._newline)]
        ids = np.concatenate([np.empty(0, np.int32), *(ids for ids, _ in steps)])
        stops = np.cumsum(np.concatenate([np.empty(0, np.int64), *(counts for _, counts in steps)]))
        if eos:
            ids = np.insert(ids, stops, self._processor.eos_id())
            stops += np.arange(1, len(stops) + 1)
        values = pa.Array.from_buffers(pa.int32(), len(ids), [None, pa.py_buffer(ids)])
        return _list_array(values, stops)

    @cached_property
    def _words(self) -> WordEncoder | None:
        return word_encoder(self._processor)

    def _encode_step(self, text: bytes, row_starts: Ints) -> tuple[Ids, Ints]:
        """The ids of all the rows, and how many each has."""
        self._bytes_seen += len(text)
        if len(text) > SMALLEST_CACHED_BATCH and self._bytes_seen > WARM_UP_BYTES and self._words:
            return self._encode_cached(text, row_starts, self._words)
        # Given a list, SentencePiece would start a thread, which is slow for a few rows.
        lists = [self._processor.encode(text[a : b - 1]) for a, b in pairwise(row_starts.tolist())]
        counts = np.fromiter(map(len, lists), np.int64)
        return np.fromiter(chain.from_iterable(lists), np.int32), counts

    def _encode_cached(self, text: bytes, row_starts: Ints, words: WordEncoder) -> tuple[Ids, Ints]:
        try:
            encoder = self._idle.pop()
        except IndexError:
            encoder = RowEncoder(words)
        if len(text) > BYTES_PER_STEP:
            ids = encoder.encode_long(text, BYTES_PER_PART)
            counts = np.array([len(ids)])
        else:
            caches = phrase_caches.get()
            if caches is not None and self not in caches:
                caches[self] = PhraseCache(words.separators)
            ids, counts = encoder.encode(text, row_starts, caches[self] if caches else None)
        self._idle.append(encoder)
        return ids, counts


def _steps(texts: pa.StringArray, newline: str | None) -> Iterator[tuple[bytes, Ints]]:
    """Rows joined by spaces, and where they start: up to BYTES_PER_STEP, or one longer row."""
    if texts.null_count or texts.type not in (pa.string(), pa.large_string()):
        raise ValueError(f"expected strings and no null, got {texts.type}, {texts.null_count} null")
    for chunk in filter(len, texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]):
        rows = chunk.cast(pa.large_string())
        if newline:
            rows = pc.replace_substring(rows, "\n", newline)
        offsets = np.frombuffer(rows.buffers()[1], np.int64, len(rows) + 1, 8 * rows.offset)
        starts, first = offsets + np.arange(len(offsets)), 0
        while first < len(rows):
            fitting = int(np.searchsorted(starts, starts[first] + BYTES_PER_STEP, "right")) - 1
            stop = max(fitting, first + 1)
            yield _join(rows[first:stop]), starts[first : stop + 1] - starts[first]
            first = stop


def _join(rows: pa.LargeStringArray) -> bytes:
    _, offsets, text = pc.binary_join(_list_array(rows, np.array([len(rows)])), _SPACE).buffers()
    return bytes(text[: np.frombuffer(offsets, np.int64)[1]])


def _list_array(values: pa.Array, stops: Ints) -> pa.ListArray:
    offsets = pa.py_buffer(np.concatenate([[0], stops]).astype(np.int32))
    kind = pa.list_(values.type)
    return pa.Array.from_buffers(kind, len(stops), [None, offsets], children=[values])
