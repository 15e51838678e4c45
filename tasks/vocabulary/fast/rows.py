"""Rows from their cached words, with each word that is past its limit segmented again in place."""

import re
from array import array
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from .cache import WordCache, Words
from .hash_table import Ints
from .words import LIMITS, UNKNOWN_COST, WordEncoder

Ids = NDArray[np.int32]

SLOWDOWN = 8
"""About how many times slower `Viterbi` is than SentencePiece, which gets a row if that pays."""


class _Word(NamedTuple):
    """Where a word lies in the text, and where its cached ids lie."""

    row: int
    start: int
    end: int
    first_id: int
    stop_id: int


class RowEncoder:
    """For one thread at a time."""

    def __init__(self, processor: SentencePieceProcessor, encoder: WordEncoder) -> None:
        self._processor = processor
        self._encoder = encoder
        self._cache = WordCache(encoder)
        self._separator = re.compile(b"[%b]" % encoder.separators)

    def encode(self, text: bytes, row_starts: Ints) -> tuple[Ids, Ints]:
        """The ids of rows that are joined by spaces, and how many each has.

        The last of `row_starts` is where one more row would start.
        """
        words = self._cache.look_up(text)
        first_words = np.searchsorted(words.starts, row_starts)
        bounds = words.offsets[first_words]
        counts = np.diff(bounds)

        parts, done = [], 0
        for row, group in groupby(self._doubtful(text, words, first_words, 0), attrgetter("row")):
            doubtful, settled = list(group), None
            start, end = row_starts[row : row + 2].tolist()
            first, stop = bounds[row : row + 2].tolist()
            if SLOWDOWN * sum(word.end - word.start for word in doubtful) <= end - start:
                settled = self._settle(text, words.ids, doubtful, first, 0)
            if settled:
                ids, stop = settled[0], doubtful[-1].stop_id
            else:
                ids = self._by_sentencepiece(text[start : end - 1])
            parts += [words.ids[done:first], ids]
            counts[row] += len(ids) - (stop - first)
            done = stop

        ids, removed = self._merge_unknown(np.concatenate([*parts, words.ids[done:]]))
        counts -= np.diff(np.searchsorted(removed, np.cumsum(counts)), prepend=0)
        return ids, counts

    def encode_long(self, row: bytes, step: int) -> Ids:
        """One row, in parts of about `step` bytes that hand on the running score."""
        parts, start, score = [], 0, 0.0
        while start < len(row):
            cut = self._separator.search(row, start + step)
            text = row[start : cut.start() if cut else len(row)]
            start += len(text)
            words = self._cache.look_up(text)
            doubtful = self._doubtful(text, words, np.array([0, len(words.starts)]), score)
            settled = self._settle(text, words.ids, doubtful, 0, score)
            if not settled:
                return self._by_sentencepiece(row)
            ids, score = settled
            rest = words.ids[doubtful[-1].stop_id if doubtful else 0 :]
            score = self._encoder.viterbi.advance(score, rest)
            parts.append(self._merge_unknown(np.concatenate([ids, rest]))[0])
        return np.concatenate(parts)

    def _doubtful(self, text: bytes, words: Words, first_words: Ints, score: float) -> list[_Word]:
        """The words that reach their limit, in rows that each start at `score`."""
        spent = np.zeros(len(words.costs) + 1, np.int64)
        spent[1:] = words.costs
        if spent.max() == UNKNOWN_COST:
            for i in np.flatnonzero(words.costs == UNKNOWN_COST).tolist():
                word = text[words.starts[i] : words.ends[i]].decode()
                spent[i + 1] = self._encoder.largest_cost(word)
        np.cumsum(spent, out=spent)
        before_rows = spent[first_words]
        # Few words have a limit within reach of any row, so only those are looked at closely.
        reach = np.searchsorted(LIMITS, np.diff(before_rows).max() - score, "right") - 1
        near = np.flatnonzero(words.limits <= np.uint8(reach))
        rows = np.searchsorted(first_words, near, "right") - 1
        past = spent[near + 1] - before_rows[rows] - score >= LIMITS[words.limits[near]]
        places = words.starts, words.ends, words.offsets, words.offsets[1:]
        near = near[past]
        return list(map(_Word, rows[past].tolist(), *(place[near].tolist() for place in places)))

    def _settle(
        self, text: bytes, cached: Ids, doubtful: list[_Word], done: int, score: float
    ) -> tuple[Ids, float] | None:
        """The ids from `done` through the last doubtful word, and the running score after them."""
        ids = array("i")
        for _, start, end, first_id, stop_id in doubtful:
            if first_id > done:
                score = self._encoder.viterbi.advance(score, cached[done:first_id])
                ids.frombytes(cached[done:first_id].tobytes())
            encoded = self._encoder.encode_after(text[start:end].decode(), score)
            if not encoded:
                return None
            ids.extend(encoded[0])
            done, score = stop_id, encoded[1]
        return np.frombuffer(ids, np.int32), score

    def _merge_unknown(self, ids: Ids) -> tuple[Ids, Ints]:
        """Makes one id of a run of unknown characters, and says which places it removed."""
        unknown = np.flatnonzero(ids == self._encoder.unk_id)
        # No run spans words: each starts with a space.
        removed = unknown[1:][np.diff(unknown) == 1]
        return np.delete(ids, removed) if len(removed) else ids, removed

    def _by_sentencepiece(self, row: bytes) -> Ids:
        return np.array(self._processor.encode(row), np.int32)
