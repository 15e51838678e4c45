"""Finds every piece of a vocabulary in a text, at all positions at once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .hash_table import HashTable, Ints

STOP = 0x110000
"""Beyond Unicode, so no piece holds it."""

_CHARACTER_BITS = 21


def code_points(words: list[str]) -> tuple[Ints, Ints, Ints]:
    """The words' characters with a STOP after each word, and where each word starts and ends."""
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    ends = np.cumsum(lengths + 1) - 1
    text = np.frombuffer(" ".join([*words, ""]).encode("utf-32-le"), "<u4").astype(np.int64)
    text[ends] = STOP
    return text, ends - lengths, ends


class PieceTrie:
    """A hash table of (parent, character). A node is its slot in the table."""

    def __init__(self, pieces: list[str], ids: Ints) -> None:
        text, position, _ = code_points(pieces)
        self._table = HashTable(len(text).bit_length() + 1)
        self._root = self._table.slots
        self._ids = np.full(self._table.slots, -1, np.int32)
        nodes = np.full(len(pieces), self._root)
        while len(nodes):
            nodes = self._table.add(_keys(nodes, text[position]))
            position = position + 1
            more = text[position] != STOP
            self._ids[nodes[~more]] = ids[~more]
            nodes, position, ids = nodes[more], position[more], ids[more]

    def matches(self, text: Ints) -> Iterator[tuple[Ints, NDArray[np.int32]]]:
        """Start and id of the pieces of one character, then of two... `text` ends in STOP."""
        starts = np.arange(len(text))
        nodes = np.full(len(text), self._root)
        length = 0
        while len(starts):
            found, nodes = self._table.find(_keys(nodes, text[length:][starts]))
            starts = starts[found]
            ids = self._ids[nodes]
            whole = np.flatnonzero(ids >= 0)
            yield starts[whole], ids[whole]
            length += 1


def _keys(parents: Ints, characters: Ints) -> Ints:
    return ~(parents << _CHARACTER_BITS | characters)  # Inverted, so that none is zero.
