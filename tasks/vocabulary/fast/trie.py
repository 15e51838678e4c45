"""Finds every piece of a vocabulary in a text, at all positions at once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

STOP = 0x110000
"""Beyond Unicode, so no piece holds it."""

_CHARACTER_BITS = 21
_FREE = -1
_FIBONACCI = np.uint64(0x9E3779B97F4A7C15)


def code_points(words: list[str]) -> tuple[Ints, Ints, Ints]:
    """The words' characters with a STOP after each word, and where each word starts and ends."""
    lengths = np.fromiter(map(len, words), np.int64, len(words))
    ends = np.cumsum(lengths + 1) - 1
    text = np.frombuffer(" ".join([*words, ""]).encode("utf-32-le"), "<u4").astype(np.int64)
    text[ends] = STOP
    return text, ends - lengths, ends


class PieceTrie:
    """A hash table of (parent, character), probed linearly. A node is its slot in the table."""

    def __init__(self, pieces: list[str], ids: Ints) -> None:
        text, position, _ = code_points(pieces)
        self._bits = len(text).bit_length() + 1
        self._root = 1 << self._bits
        self._keys = np.full(self._root, _FREE, np.int64)
        self._ids = np.full(self._root, -1, np.int32)
        nodes = np.full(len(pieces), self._root)
        while len(nodes):
            nodes = self._insert(nodes << _CHARACTER_BITS | text[position])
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
            nodes, found = self._find(nodes << _CHARACTER_BITS | text[length:][starts])
            nodes, starts = nodes[found], starts[found]
            ids = self._ids[nodes]
            whole = np.flatnonzero(ids >= 0)
            yield starts[whole], ids[whole]
            length += 1

    def _hash(self, keys: Ints) -> Ints:
        return (keys.view(np.uint64) * _FIBONACCI >> np.uint64(64 - self._bits)).view(np.int64)

    def _insert(self, keys: Ints) -> Ints:
        slots = self._hash(keys)
        waiting = np.arange(len(keys))
        while len(waiting):
            claims = waiting[self._keys[slots[waiting]] == _FREE]
            self._keys[slots[claims]] = keys[claims]
            waiting = waiting[self._keys[slots[waiting]] != keys[waiting]]
            slots[waiting] = (slots[waiting] + 1) % self._root
        return slots

    def _find(self, keys: Ints) -> tuple[Ints, Ints]:
        """A slot for each key, and the indices of the keys that their slot holds."""
        slots = self._hash(keys)
        held = self._keys[slots]
        waiting = np.flatnonzero((held != keys) & (held != _FREE))
        while len(waiting):
            slots[waiting] = moved = (slots[waiting] + 1) % self._root
            held[waiting] = there = self._keys[moved]
            waiting = waiting[(there != keys[waiting]) & (there != _FREE)]
        return slots, np.flatnonzero(held == keys)
