"""Arrow strings to Arrow lists of ids: from the cache where that is exact, else SentencePiece."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa
from sentencepiece import SentencePieceProcessor

from .hash_table import Ints
from .phrases import PhraseCache
from .repeats import phrase_caches
from .rows import Ids, RowEncoder, row_starts
from .words import WordEncoder, word_encoder

WARM_UP_BYTES = 200_000
"""Text that goes straight to SentencePiece first: about what building the cache's tables costs."""
SMALLEST_CACHED_BATCH = 10_000
"""Bytes below which the cache's fixed cost outweighs what it saves."""

BYTES_PER_STEP = 1 << 20
"""A batch is worked through in steps, so that temporary arrays stay small."""
BYTES_PER_PART = 1 << 17
"""A row longer than a step is worked through in parts."""


class BatchEncoder:
    def __init__(self, processor: SentencePieceProcessor, newline: str | None) -> None:
        self._processor = processor
        self._newline = newline
        self._bytes_seen = 0
        # A pool: each call takes an encoder out while it runs. Unlike a lock, this survives a fork
        # or an interrupt.
        self._idle: list[RowEncoder] = []

    def encode(self, texts: pa.StringArray, eos: bool) -> pa.ListArray:
        steps = list(map(self._encode_step, _steps(texts, self._newline)))
        ids = np.concatenate([np.empty(0, np.int32), *(ids for ids, _ in steps)])
        stops = np.cumsum(np.concatenate([np.empty(0, np.int64), *(counts for _, counts in steps)]))
        if eos:
            ids = np.insert(ids, stops, self._processor.eos_id())
            stops += np.arange(1, len(stops) + 1)
        # From buffers, because `pa.array` imports pandas.
        values = pa.Array.from_buffers(pa.int32(), len(ids), [None, pa.py_buffer(ids)])
        buffers = [None, pa.py_buffer(np.append(0, stops).astype(np.int32))]
        return pa.Array.from_buffers(pa.list_(pa.int32()), len(stops), buffers, children=[values])

    @cached_property
    def _words(self) -> WordEncoder | None:
        return word_encoder(self._processor)

    def _encode_step(self, rows: list[bytes]) -> tuple[Ids, Ints]:
        """The ids of all the rows, and how many each has."""
        size = sum(map(len, rows))
        self._bytes_seen += size
        if size <= SMALLEST_CACHED_BATCH or self._bytes_seen <= WARM_UP_BYTES or not self._words:
            # Given a list, SentencePiece would start a thread, which is slow for a few rows.
            lists = list(map(self._processor.encode, rows))
            counts = np.fromiter(map(len, lists), np.int64)
            return np.fromiter(chain.from_iterable(lists), np.int32), counts
        try:
            encoder = self._idle.pop()
        except IndexError:
            encoder = RowEncoder(self._words)
        if size > BYTES_PER_STEP:
            ids = encoder.encode_long(rows[0], BYTES_PER_PART)
            counts = np.array([len(ids)])
        else:
            caches = phrase_caches.get()
            if caches is not None and self not in caches:
                caches[self] = PhraseCache(self._words.separators)
            ids, counts = encoder.encode(rows, caches[self] if caches else None)
        self._idle.append(encoder)
        return ids, counts


def _steps(texts: pa.StringArray, newline: str | None) -> Iterator[list[bytes]]:
    """Rows of up to BYTES_PER_STEP together, or one longer row."""
    if texts.null_count or texts.type not in (pa.string(), pa.large_string()):
        raise ValueError(f"expected strings and no null, got {texts.type}, {texts.null_count} null")
    rows = texts.cast(pa.large_binary()).to_pylist()
    if newline:
        rows = [row.replace(b"\n", newline.encode()) for row in rows]
    starts, first = row_starts(rows), 0
    while first < len(rows):
        fitting = int(starts.searchsorted(starts[first] + BYTES_PER_STEP, "right")) - 1
        stop = max(fitting, first + 1)
        yield rows[first:stop]
        first = stop
