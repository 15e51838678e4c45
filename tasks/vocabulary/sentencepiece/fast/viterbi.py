"""One word's segmentation with SentencePiece's own rounding, which is what settles a near tie.

As in its `EncodeOptimized`, a node holds a float32. A piece's score is added to that in float64
and compared before it is rounded, an unknown character's after. The first of equals wins.
"""

import math
from array import array

import numpy as np
from numpy.typing import NDArray

from .lattice import Floats


class Viterbi:
    def __init__(self, pieces: list[str], ids: list[int], scores: Floats, unk_id: int) -> None:
        self._id_by_piece, self._unk_id = dict(zip(pieces, ids, strict=True)), unk_id
        self._longest = max(map(len, pieces))
        self._scores: list[float] = scores.tolist()
        self._scores32 = scores.astype(np.float32)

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
