"""The best segmentation of many words under a unigram model, and its lead over the second best.

SentencePiece gives the lead only through its n-best search, which costs more than a cache saves.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .hash_table import Ints
from .trie import STOP, PieceTrie, code_points

Floats = NDArray[np.float64]

LONGEST_WORD = 255


class Segmentations(NamedTuple):
    ids: NDArray[np.int32]
    """The pieces of all the words, in order. Each unknown character is a piece."""
    words: Ints
    """The word that each piece belongs to."""
    scores: Floats
    leads: Floats
    """By how much each word's score beats that of its second best segmentation."""


class Lattice:
    """Viterbi's algorithm in float64, a character position at a time across all the words."""

    def __init__(self, pieces: list[str], ids: Ints, scores: Floats, unk_id: int) -> None:
        self._trie = PieceTrie(pieces, ids)
        self._scores = scores
        self._unk_id = unk_id

    def segment(self, words: list[str]) -> Segmentations:
        """`words` are normalised, and have 1 to LONGEST_WORD characters."""
        text, word_starts, word_ends = code_points(words)
        lengths = word_ends - word_starts
        word_at = np.repeat(np.arange(len(words)), lengths + 1)
        starts, ends, ids = self._edges(text)

        column = (np.arange(len(text)) - word_starts[word_at]).astype(np.uint8)[ends]
        order = np.argsort(column, kind="stable")
        starts, ends, ids = starts[order], ends[order], ids[order]
        totals = self._scores[ids]
        best = np.full(len(text), -np.inf)
        best[word_starts] = 0
        for low, high in pairwise(np.cumsum(np.bincount(column)).tolist()):
            totals[low:high] += best[starts[low:high]]
            np.maximum.at(best, ends[low:high], totals[low:high])

        behind = best[ends] - totals
        winners = np.flatnonzero(behind == 0)
        edge_into = np.full(len(text), -1)
        edge_into[ends[winners]] = winners
        behind[edge_into[edge_into >= 0]] = np.inf
        lead_at = np.full(len(text), np.inf)
        np.minimum.at(lead_at, ends, behind)

        on_path = np.zeros(len(text), np.bool_)
        nodes = word_ends
        while len(nodes):
            on_path[nodes] = True
            nodes = starts[edge_into[nodes]]
            nodes = nodes[edge_into[nodes] >= 0]
        path = np.flatnonzero(on_path)
        # Every other segmentation joins the best one through some losing edge.
        leads = np.full(len(words), np.inf)
        np.minimum.at(leads, word_at[path], lead_at[path])
        return Segmentations(ids[edge_into[path]], word_at[path], best[word_ends], leads)

    def _edges(self, text: Ints) -> tuple[Ints, Ints, NDArray[np.int32]]:
        """Start, end and id of every piece; a character that is no piece itself is unknown."""
        by_length = list(self._trie.matches(text))
        single_ids = np.full(len(text), self._unk_id, np.int32)
        single_ids[by_length[0][0]] = by_length[0][1]
        characters = np.flatnonzero(text != STOP)
        by_length[0] = characters, single_ids[characters]
        return (
            np.concatenate([starts for starts, _ in by_length]),
            np.concatenate([starts + length for length, (starts, _) in enumerate(by_length, 1)]),
            np.concatenate([ids for _, ids in by_length]),
        )
