"""Encodes rows from cached words, and segments again each word that is past its limit.

words.py explains costs and limits.
"""

import re
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .cache import WordCache, Words
from .hash_table import Ints
from .phrases import PhraseCache
from .words import LIMITS, UNKNOWN_COST, WordEncoder

Ids = NDArray[np.int32]

SLOWDOWN = 8
"""About how many times slower `Viterbi` is than SentencePiece. Decides which one redoes a row."""


def row_starts(rows: list[bytes]) -> Ints:
    """Where each row starts if they are joined by spaces, and where one more would."""
    return np.cumsum([0, *(len(row) + 1 for row in rows)])


class RowEncoder:
    """For one thread at a time."""

    def __init__(self, encoder: WordEncoder) -> None:
        self._encoder = encoder
        self._cache = WordCache(encoder)
        self._separator = re.compile(b"[%b]" % encoder.separators)

    def encode(self, rows: list[bytes], phrases: PhraseCache | None) -> tuple[Ids, Ints]:
        """The ids of all the rows, and how many each has."""
        text, starts, cache = b" ".join(rows), row_starts(rows), self._cache
        words = phrases.look_up(text, starts, cache) if phrases else cache.look_up(text)
        first_words = np.searchsorted(words.starts, starts)
        bounds = words.offsets[first_words]
        counts = np.diff(bounds)

        doubtful = self._doubtful(text, words, first_words, 0)
        again, cuts = np.unique(first_words.searchsorted(doubtful, "right") - 1, return_index=True)
        redone = []
        if phrases and len(again):  # Word by word, less of these rows is in doubt.
            ids, sizes = self.encode([rows[row] for row in again], None)
            redone = np.split(ids, sizes.cumsum()[:-1])
        else:
            for row, at in zip(again, np.split(doubtful, cuts)[1:], strict=True):
                is_quicker = SLOWDOWN * (words.ends[at] - words.starts[at]).sum() <= len(rows[row])
                found = is_quicker and self._resegment(text, words, first_words[row:][:2], at, 0)
                redone.append(found[0] if found else self._by_sentencepiece(rows[row]))

        parts, done = [], 0
        for row, ids in zip(again, redone, strict=True):
            parts += [words.ids[done : bounds[row]], ids]
            done, counts[row] = bounds[row + 1], len(ids)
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
            doubtful = self._doubtful(text, words, as_one_row, score)
            if not (redone := self._resegment(text, words, as_one_row, doubtful, score)):
                return self._by_sentencepiece(row)
            ids, score = redone
            parts.append(self._merge_unknown(ids)[0])
        return np.concatenate(parts)

    def _doubtful(self, text: bytes, words: Words, first_words: Ints, score: float) -> Ints:
        """The words that reach their limit, in rows whose running scores start at `score`."""
        spent = np.zeros(len(words.costs) + 1, np.int64)
        spent[1:] = words.costs
        if spent.max() == UNKNOWN_COST:
            for i in np.flatnonzero(words.costs == UNKNOWN_COST).tolist():
                word = text[words.starts[i] : words.ends[i]].decode()
                spent[i + 1] = self._encoder.largest_cost(word)
        np.cumsum(spent, out=spent)
        origins = float(score) + spent[first_words[:-1]]
        # Few words have a limit within reach of any row, so only those are looked at closely.
        reach = np.searchsorted(LIMITS, (spent[first_words[1:]] - origins).max(), "right") - 1
        near = np.flatnonzero(words.limits <= np.uint8(reach))
        rows = np.searchsorted(first_words, near, "right") - 1
        return near[spent[near + 1] - origins[rows] >= LIMITS[words.limits[near]]]

    def _resegment(
        self, text: bytes, words: Words, row: Ints, doubtful: Ints, score: float
    ) -> tuple[Ids, float] | None:
        """The ids of the words `row[0] : row[1]`, and the running score after them."""
        parts = []
        for previous, at in pairwise([row[0] - 1, *doubtful, row[1]]):
            parts.append(words.ids[words.offsets[previous + 1] : words.offsets[at]])
            score = self._encoder.viterbi.advance(score, parts[-1])
            if at < row[1]:
                word = text[words.starts[at] : words.ends[at]].decode()
                if not (encoded := self._encoder.encode_after(word, score)):
                    return None
                parts.append(np.array(encoded[0], np.int32))
                score = encoded[1]
        return np.concatenate(parts), score

    def _merge_unknown(self, ids: Ids) -> tuple[Ids, Ints]:
        """Makes one id of a run of unknown characters, and says which places it removed."""
        unknown = np.flatnonzero(ids == self._encoder.unk_id)
        # No run spans words: each starts with a space.
        removed = unknown[1:][np.diff(unknown) == 1]
        return np.delete(ids, removed) if len(removed) else ids, removed

    def _by_sentencepiece(self, row: bytes) -> Ids:
        return np.array(self._encoder.processor.encode(row), np.int32)
