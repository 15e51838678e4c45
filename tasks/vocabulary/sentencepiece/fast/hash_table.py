"""A set of 64-bit keys that finds or adds a whole array of them at once."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

_FREE = 0
_FIBONACCI = np.uint64(0x9E3779B97F4A7C15)


class HashTable:
    """Probed linearly. A key keeps its slot, so values can lie in arrays beside the table.

    No key may be zero, and the caller keeps the table from filling up.
    """

    def __init__(self, bits: int) -> None:
        self.slots = 1 << bits
        self.size = 0
        self._shift = np.uint64(64 - bits)
        self._keys = np.zeros(self.slots, np.int64)

    def add(self, keys: Ints) -> Ints:
        """The slot of each key, which is added if it is new."""
        slots = self._hash(keys)
        waiting = np.flatnonzero(self._keys.take(slots) != keys)
        keys, tried = keys[waiting], slots[waiting]
        while len(waiting):
            held = self._keys.take(tried)
            if not held.all():
                free = np.flatnonzero(held == _FREE)
                claimed = tried[free]
                self._keys[claimed] = free  # If several keys claim a slot, only one write survives.
                self.size += int(np.count_nonzero(self._keys.take(claimed) == free))
                self._keys[claimed] = keys[free]
                held = self._keys.take(tried)
            lost = (held != keys).nonzero()[0]
            waiting, keys, tried = waiting[lost], keys[lost], (tried[lost] + 1) & (self.slots - 1)
            slots[waiting] = tried
        return slots

    def find(self, keys: Ints) -> tuple[Ints, Ints]:
        """The indices of the keys that are in the table, and their slots."""
        slots = self._hash(keys)
        held = self._keys.take(slots)
        waiting = np.flatnonzero((held != keys) & (held != _FREE))
        while len(waiting):
            slots[waiting] = moved = (slots[waiting] + 1) & (self.slots - 1)
            held[waiting] = there = self._keys.take(moved)
            waiting = waiting[(there != keys[waiting]) & (there != _FREE)]
        found = np.flatnonzero(held == keys)
        return found, slots[found]

    def _hash(self, keys: Ints) -> Ints:
        mixed = keys.view(np.uint64) * _FIBONACCI
        mixed >>= self._shift
        return mixed.view(np.int64)
