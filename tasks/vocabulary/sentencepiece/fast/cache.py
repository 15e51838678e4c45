"""Splits a text into words and looks them all up at once, creating few Python objects.

A word's first 8 bytes are its key in a hash table. A longer word goes on as in a trie: the slot
so far and the next 5 bytes are the next key. The few words past 18 bytes get a number from a dict,
and that is their key. No two words share a key, so none is mistaken for another.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .hash_table import HashTable, Ints
from .words import UNKNOWN_COST, WordEncoder

TABLE_BITS = 20
"""The cache starts again when its table is half full. A text must add fewer keys than that."""
BYTES_PER_SLOT = 16
"""It also starts again when its ids and long words take this much for each slot."""

_T = TypeVar("_T", bound=np.generic)

_FIRST_BYTES, _LATER_BYTES = 8, 5
_LONGEST_IN_TRIE = _FIRST_BYTES + 2 * _LATER_BYTES
_LONGEST_CACHED = 1024
_DICT_ENTRY_BYTES = 130
_ENTRY = np.dtype([("start", "<u4"), ("count", "u1"), ("limit", "u1"), ("cost", "<u2")])
"""`start` and `count` say where a word's ids lie. A start of 0 marks a word that is new."""

# Bytes past a word's end become 0xFF, which UTF-8 never holds.
_PADDING = np.array([-1 << 8 * length for length in range(_FIRST_BYTES)] + [0])
# No UTF-8 word starts with the bits 10, so they mark a later key. That leaves 22 bits for the slot.
_LATER = 0x80
# UTF-8 never holds this byte either.
_NUMBERED = 0xFE


class Words(NamedTuple):
    starts: Ints
    ends: Ints
    """Where each word lies in the text. Between two separators is an empty word."""
    ids: NDArray[np.int32]
    offsets: Ints
    """Word i has ids[offsets[i] : offsets[i + 1]]."""
    costs: NDArray[np.uint16]
    limits: NDArray[np.uint8]


class WordCache:
    """For one thread at a time."""

    def __init__(self, encoder: WordEncoder) -> None:
        self._encoder = encoder
        self._reset()

    def _reset(self) -> None:
        self._table = HashTable(TABLE_BITS)
        self._entries = np.zeros(self._table.slots, _ENTRY)
        self._ids = np.zeros(1, np.int32)
        self._used = 1
        self._numbered: dict[bytes, int] = {}
        self._numbered_bytes = 0
        # The words past _LONGEST_CACHED share number 0, with no ids and a limit of 0.
        self._entries[self._table.add(np.array([_NUMBERED]))] = (1, 0, 0, UNKNOWN_COST)

    def look_up(self, text: bytes) -> Words:
        padded = text + b" " + bytes(_FIRST_BYTES)
        characters = np.frombuffer(padded, np.uint8, len(text) + 1)
        is_separator = characters == self._encoder.separators[0]
        for separator in self._encoder.separators[1:]:
            if separator in text:
                is_separator |= characters == separator
        ends = np.flatnonzero(is_separator)
        starts = np.zeros_like(ends)
        np.add(ends[:-1], 1, out=starts[1:])

        held = self._used * self._ids.itemsize + self._numbered_bytes
        if self._table.size > self._table.slots // 2 or held > self._table.slots * BYTES_PER_SLOT:
            self._reset()
        slots = self._slots(padded, starts, ends - starts)
        entries = self._entries.take(slots)
        new = np.flatnonzero(entries["start"] == 0)
        if len(new):
            self._add_new(characters, slots[new], starts[new], ends[new])
            entries[new] = self._entries.take(slots[new])

        ids, offsets = _runs(self._ids, entries["start"], entries["count"].astype(np.int64))
        return Words(starts, ends, ids, offsets, entries["cost"], entries["limit"])

    def _slots(self, padded: bytes, starts: Ints, lengths: Ints) -> Ints:
        # As raw bytes, which NumPy gathers faster than integers that are not aligned.
        eights = np.ndarray(len(padded) - _FIRST_BYTES + 1, "V8", padded, strides=(1,))
        keys: Ints = eights[starts].view("<i8")
        keys |= _PADDING.take(lengths, mode="clip")
        longer = np.flatnonzero(lengths > _FIRST_BYTES)
        is_short = lengths[longer] <= _LONGEST_IN_TRIE
        # Eight NULs would be a key of zero.
        numbered = np.concatenate([longer[~is_short], np.flatnonzero(keys == 0)])
        longer = longer[is_short & (keys[longer] != 0)]
        places = zip(starts[numbered].tolist(), lengths[numbered].tolist(), strict=True)
        keys[numbered] = [self._numbered_key(padded, start, length) for start, length in places]
        slots = self._table.add(keys)
        starts, left = starts[longer] + _FIRST_BYTES, lengths[longer] - _FIRST_BYTES
        while len(longer):
            parents = slots[longer]
            keys = eights[starts].view("<i8") | _PADDING.take(left, mode="clip")
            keys <<= 64 - 8 * _LATER_BYTES
            keys |= parents >> 6 << 8 | _LATER | parents & 0x3F
            slots[longer] = self._table.add(keys)
            more = np.flatnonzero(left > _LATER_BYTES)
            longer = longer[more]
            starts, left = starts[more] + _LATER_BYTES, left[more] - _LATER_BYTES
        return slots

    def _numbered_key(self, text: bytes, start: int, length: int) -> int:
        if length > _LONGEST_CACHED:
            return _NUMBERED
        word = text[start : start + length]
        if word not in self._numbered:
            self._numbered[word] = (len(self._numbered) + 1) << 8 | _NUMBERED
            self._numbered_bytes += length + _DICT_ENTRY_BYTES
        return self._numbered[word]

    def _add_new(
        self, characters: NDArray[np.uint8], slots: Ints, starts: Ints, ends: Ints
    ) -> None:
        # Deduplicate: of the words that write to the same slot, only one write survives.
        self._entries["start"][slots] = order = np.arange(len(slots))
        distinct = np.flatnonzero(self._entries.take(slots)["start"] == order)
        slots, starts, ends = slots[distinct], starts[distinct], ends[distinct]
        text, offsets = _runs(characters, starts, ends - starts + 1)
        text[offsets[1:] - 1] = ord(" ")
        ids, counts, costs, limits = self._encoder.encode(text.tobytes())

        used = self._used + len(ids)
        if used > len(self._ids):
            self._ids = np.concatenate([self._ids[: self._used], np.empty(used, np.int32)])
        self._ids[self._used : used] = ids
        entries = np.empty(len(slots), _ENTRY)
        entries["start"] = self._used + np.cumsum(counts, dtype=np.int64) - counts
        entries["count"], entries["limit"], entries["cost"] = counts, limits, costs
        self._entries[slots] = entries
        self._used = used


def _runs(values: NDArray[_T], starts: NDArray[Any], counts: Ints) -> tuple[NDArray[_T], Ints]:
    """Each values[start : start + count], joined, and the offsets of those in the result."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    places = np.repeat(starts - offsets[:-1], counts)
    places += np.arange(len(places))
    return values.take(places), offsets
