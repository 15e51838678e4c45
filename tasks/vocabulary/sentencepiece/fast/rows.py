"""Encodes rows from cached words, and segments again each word that is past its limit.

words.py explains costs and limits.
"""

import re
from array import array
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .cache import WordCache, Words
from .hash_table import Ints
from .lattice import Floats
from .phrases import PhraseCache
from .words import LIMITS, UNKNOWN_COST, WordEncoder

Ids = NDArray[np.int32]

SLOWDOWN = 8
"""About how many times slower `Viterbi` is than SentencePiece. Decides which one redoes a row."""


class _Word(NamedTuple):
    """Where a word lies in the text, and where its cached ids lie."""

    row: int
    start: int
    end: int
    first_id: int
    stop_id: int


class _UnsafeWords(NamedTuple):
    """The words that reach their limit, so that their cached ids may be wrong."""

    indices: Ints
    rows: Ints
    scores: Floats
    """The lowest that the running score can be before each."""

    def words(self, words: Words, moved: Ints | int = 0, moved_ids: Ints | int = 0) -> list[_Word]:
        at = self.indices
        places = words.starts[at] + moved, words.ends[at] + moved
        ids = words.offsets[at] + moved_ids, words.offsets[at + 1] + moved_ids
        return list(map(_Word, *(column.tolist() for column in (self.rows, *places, *ids))))


class RowEncoder:
    """For one thread at a time."""

    def __init__(self, encoder: WordEncoder) -> None:
        self._encoder = encoder
        self._cache = WordCache(encoder)
        self._separator = re.compile(b"[%b]" % encoder.separators)

    def encode(
        self, text: bytes, row_starts: Ints, phrases: PhraseCache | None
    ) -> tuple[Ids, Ints]:
        """The ids of rows that are joined by spaces, and how many each has.

        The last of `row_starts` is where one more row would start.
        """
        cache = self._cache
        words = phrases.look_up(text, row_starts, cache) if phrases else cache.look_up(text)
        first_words = np.searchsorted(words.starts, row_starts)
        bounds = words.offsets[first_words]
        counts = np.diff(bounds)

        unsafe = self._unsafe_words(text, words, first_words, 0)
        unsure = self._within_phrases(text, words, unsafe) if phrases else unsafe.words(words)

        parts, done = [], 0
        for row, group in groupby(unsure, attrgetter("row")):
            doubtful, redone = list(group), None
            start, end = row_starts[row : row + 2].tolist()
            first, stop = bounds[row : row + 2].tolist()
            if SLOWDOWN * sum(word.end - word.start for word in doubtful) <= end - start:
                redone = self._resegment(text, words.ids, doubtful, first, 0)
            if redone:
                ids, stop = redone[0], doubtful[-1].stop_id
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
            as_one_row = np.array([0, len(words.starts)])
            doubtful = self._unsafe_words(text, words, as_one_row, score).words(words)
            redone = self._resegment(text, words.ids, doubtful, 0, score)
            if not redone:
                return self._by_sentencepiece(row)
            ids, score = redone
            rest = words.ids[doubtful[-1].stop_id if doubtful else 0 :]
            score = self._encoder.viterbi.advance(score, rest)
            parts.append(self._merge_unknown(np.concatenate([ids, rest]))[0])
        return np.concatenate(parts)

    def _unsafe_words(
        self, text: bytes, words: Words, first_words: Ints, scores: Floats | float
    ) -> _UnsafeWords:
        """The words that reach their limit, in rows whose running scores start at `scores`."""
        spent = np.zeros(len(words.costs) + 1, np.int64)
        spent[1:] = words.costs
        if spent.max() == UNKNOWN_COST:
            for i in np.flatnonzero(words.costs == UNKNOWN_COST).tolist():
                word = text[words.starts[i] : words.ends[i]].decode()
                spent[i + 1] = self._encoder.largest_cost(word)
        np.cumsum(spent, out=spent)
        origins: Floats = np.asarray(scores, np.float64) + spent[first_words[:-1]]
        # Few words have a limit within reach of any row, so only those are looked at closely.
        reach = np.searchsorted(LIMITS, (spent[first_words[1:]] - origins).max(), "right") - 1
        near = np.flatnonzero(words.limits <= np.uint8(reach))
        rows = np.searchsorted(first_words, near, "right") - 1
        past = spent[near + 1] - origins[rows] >= LIMITS[words.limits[near]]
        near, rows = near[past], rows[past]
        return _UnsafeWords(near, rows, origins[rows] - spent[near])

    def _within_phrases(self, text: bytes, phrases: Words, unsafe: _UnsafeWords) -> list[_Word]:
        """The words that reach their own limit, in the phrases that reach theirs."""
        if not len(at := unsafe.indices):
            return []
        places = zip(phrases.starts[at].tolist(), phrases.ends[at].tolist(), strict=True)
        part = b" ".join([text[start:end] for start, end in places])
        starts = np.append(0, np.cumsum(phrases.ends[at] - phrases.starts[at] + 1))
        words = self._cache.look_up(part)
        first_words = np.searchsorted(words.starts, starts)
        inner = self._unsafe_words(part, words, first_words, unsafe.scores)
        owners = inner.rows
        return inner._replace(rows=unsafe.rows[owners]).words(
            words,
            moved=phrases.starts[at[owners]] - starts[owners],
            moved_ids=phrases.offsets[at[owners]] - words.offsets[first_words[owners]],
        )

    def _resegment(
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
        return np.array(self._encoder.processor.encode(row), np.int32)
