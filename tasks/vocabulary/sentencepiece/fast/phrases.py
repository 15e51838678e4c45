"""Caches whole sentences and lines, since a row's text repeats in each of its templates.

A phrase stands in for its words: it has their ids, the sum of their costs and the least of their
limits. It is found by its length and a few of its bytes, and then compared in full.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .cache import WordCache, Words
from .hash_table import HashTable, Ints
from .words import UNKNOWN_COST

TABLE_BITS = 20
"""The cache starts again when its table is half full. A text must add fewer keys than that."""
MOST_BYTES = 2**26
"""It also starts again when its text and ids take this much."""

_ENDS = b".?!:"
_SAMPLE_BYTES = 8
_ID_BYTES = 4
_MIXER = 0x2545F4914F6CDD1D


class _Runs:
    """Runs of bytes, which Arrow copies and compares much faster than NumPy can."""

    def __init__(self, data: NDArray[np.uint8], offsets: Ints) -> None:
        self.data, self.offsets = data, offsets

    def take(self, numbers: Ints) -> "_Runs":
        wanted = pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
        _, offsets, data = self._array().take(wanted).buffers()
        bounds = np.frombuffer(offsets, np.int64, len(numbers) + 1)
        return _Runs(np.frombuffer(data, np.uint8, bounds[-1]), bounds)

    def differing(self, other: "_Runs") -> Ints:
        flags = np.frombuffer(pc.not_equal(self._array(), other._array()).buffers()[1], np.uint8)
        return np.flatnonzero(np.unpackbits(flags, count=len(self.offsets) - 1, bitorder="little"))

    def extend(self, data: NDArray[np.uint8], offsets: Ints) -> None:
        used = self.offsets[-1]
        if (needed := used + len(data)) > len(self.data):
            old, self.data = self.data, np.empty(2 * needed, np.uint8)
            self.data[:used] = old[:used]
        self.data[used:needed] = data
        self.offsets = np.append(self.offsets, used + offsets[1:])

    def _array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)


class PhraseCache:
    """For one thread at a time."""

    def __init__(self, separators: bytes) -> None:
        self._cuts_lines = b"\n" in separators
        self._reset()

    def _reset(self) -> None:
        self._table = HashTable(TABLE_BITS)
        # The last phrase with each slot's key. Number 0 is empty, so it equals none.
        self._numbers = np.zeros(self._table.slots, np.int64)
        self._texts = _Runs(np.empty(0, np.uint8), np.zeros(2, np.int64))
        self._ids = _Runs(np.empty(0, np.uint8), np.zeros(2, np.int64))
        self._costs, self._limits = np.zeros(1, np.uint16), np.zeros(1, np.uint8)

    def look_up(self, text: bytes, row_starts: Ints, cache: WordCache) -> Words:
        """No phrase spans two rows. `cache` gives the words of those that are new."""
        held = self._texts.offsets[-1] + self._ids.offsets[-1]
        if held > MOST_BYTES or self._table.size > self._table.slots // 2:
            self._reset()
        phrases = self._cut(text, row_starts)
        slots = self._table.add(_keys(phrases))
        numbers = self._numbers[slots]
        if len(new := self._texts.take(numbers).differing(phrases)):
            numbers[new] = self._numbers[slots[new]] = len(self._costs) + np.arange(len(new))
            self._add_new(phrases.take(new), cache)
        runs, bounds = self._ids.take(numbers), phrases.offsets
        ids, offsets = runs.data.view(np.int32), runs.offsets // _ID_BYTES
        costs, limits = self._costs[numbers], self._limits[numbers]
        return Words(bounds[:-1], bounds[1:] - 1, ids, offsets, costs, limits)

    def _cut(self, text: bytes, row_starts: Ints) -> _Runs:
        """Each phrase with a space after it."""
        characters = np.zeros(len(text) + _SAMPLE_BYTES, np.uint8)
        characters[: len(text)] = np.frombuffer(text, np.uint8)
        is_cut = np.zeros(len(characters), np.bool_)
        for end in _ENDS:
            is_cut[1:] |= characters[:-1] == end
        is_cut &= characters == ord(" ")
        if self._cuts_lines:
            is_cut |= characters == ord("\n")
        is_cut[row_starts[1:] - 1] = True
        ends = np.flatnonzero(is_cut)
        characters[ends] = ord(" ")
        return _Runs(characters, np.append(0, ends + 1))

    def _add_new(self, phrases: _Runs, cache: WordCache) -> None:
        words = cache.look_up(phrases.data[:-1].tobytes())
        first_words = np.searchsorted(words.starts, phrases.offsets)
        costs = np.add.reduceat(words.costs, first_words[:-1], dtype=np.int64)
        self._costs = np.append(self._costs, np.minimum(costs, UNKNOWN_COST).astype(np.uint16))
        self._limits = np.append(self._limits, np.minimum.reduceat(words.limits, first_words[:-1]))
        self._texts.extend(phrases.data, phrases.offsets)
        self._ids.extend(words.ids.view(np.uint8), words.offsets[first_words] * _ID_BYTES)


def _keys(phrases: _Runs) -> Ints:
    """From the length, and from the first, middle and last bytes."""
    starts, lengths = phrases.offsets[:-1], np.diff(phrases.offsets)
    eights = np.ndarray(phrases.offsets[-1], "V8", phrases.data, strides=(1,))
    last = np.maximum(lengths - _SAMPLE_BYTES, 0)
    # Shift out the bytes that lie past the end of a short phrase.
    beyond = 8 * np.maximum(_SAMPLE_BYTES - lengths, 0)
    keys = lengths
    for place in (starts, starts + last // 2, starts + last):
        keys = (keys ^ keys >> 29 ^ eights[place].view("<i8") << beyond) * _MIXER
    return keys | 1
