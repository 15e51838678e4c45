"""One word's segmentation with SentencePiece's own rounding, which is what settles a near tie.

As in its `EncodeOptimized`, a node holds a float32. A piece's score is added to that in float64
and compared before it is rounded, an unknown character's after. The first of equals wins.
"""

import math
from array import array
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from .lattice import Floats

_REMEMBERED_WORDS = 1 << 15
_LONGEST_REMEMBERED = 64
_FLOAT32_BITS = 24


class Viterbi:
    def __init__(self, pieces: list[str], ids: list[int], scores: Floats, unk_id: int) -> None:
        self._id_by_piece, self._unk_id = dict(zip(pieces, ids, strict=True)), unk_id
        self._longest = max(map(len, pieces))
        self._scores: list[float] = scores.tolist()
        self._scores32 = scores.astype(np.float32)
        # Rounding at most doubles what a piece adds.
        self._largest_step = 2 * float(scores.min())
        self._period = cache(self._rounding_period)
        self._remembered = lru_cache(_REMEMBERED_WORDS)(self._search)

    def advance(self, score: float, ids: NDArray[np.int32]) -> float:
        """The running score after these pieces."""
        # A user-defined piece scores a float64. From -1 down, its float32 rounds the same way.
        while score > -1 and len(ids):
            score, ids = float(np.float32(score + self._scores[ids[0]])), ids[1:]
        if not len(ids):
            return score
        terms = self._scores32.take(ids)
        terms[0] += np.float32(score)
        return float(np.add.accumulate(terms)[-1])

    def segment(self, word: str, score: float) -> tuple[list[int], float]:
        """The ids of a normalised word that follows `score`, and the score after it."""
        exponent = math.frexp(score)[1]
        lowest = score + (len(word) + 1) * self._largest_step
        if len(word) > _LONGEST_REMEMBERED or not score or math.frexp(lowest)[1] != exponent:
            return self._search(word, score)
        # Between two powers of two, all scores round alike, so one or two cached searches cover
        # them.
        start = -(2.0 ** (exponent - 1)) - (-score % self._period(exponent))
        ids, end = self._remembered(word, start)
        return ids, score + (end - start)

    def _rounding_period(self, exponent: int) -> float:
        """The gap between float32s, or two gaps if a sum can lie halfway and so round to even."""
        gap = 2.0 ** (exponent - _FLOAT32_BITS)
        # The sum in float64 may itself round to halfway.
        halfway = np.abs(np.array(self._scores) / gap % 1 - 0.5) < 2.0**-_FLOAT32_BITS
        return 2 * gap if halfway.any() else gap

    def _search(self, word: str, score: float) -> tuple[list[int], float]:
        find, scores, size = self._id_by_piece.get, self._scores, len(word)
        best = array("f", [-math.inf]) * (size + 1)
        last_id = array("i", [0]) * (size + 1)
        last_length = array("H", [0]) * (size + 1)
        best[0] = score
        for start in range(size):
            so_far, end = best[start], start + 1
            if find(word[start]) is None:
                total = float(np.float32(so_far + scores[self._unk_id]))
                if total > best[end]:
                    best[end], last_id[end], last_length[end] = total, self._unk_id, 1
            for end in range(start + 1, min(start + self._longest, size) + 1):
                id_ = find(word[start:end])
                if id_ is not None and (total := so_far + scores[id_]) > best[end]:
                    best[end], last_id[end], last_length[end] = total, id_, end - start
        ids, end = [], size
        while end:
            ids.append(last_id[end])
            end -= last_length[end]
        ids.reverse()
        return ids, best[size]
