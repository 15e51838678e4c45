"""Seeded shuffles that are computed position by position, in constant memory.

This is the swap-or-not shuffle of Hoang, Morris and Rogaway (2012), which suits any size. Saved
training runs resume by position, so the order for a given key must never change.
"""

import hashlib
import json

import numpy as np

_ROUNDS = 24
_GOLDEN = 0x9E3779B97F4A7C15


def derive_key(*parts: object) -> int:
    """64 bits that depend on all of `parts`, and are the same in every process."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:8], "little")


def scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: a bijection of uint64 in which each input bit affects all others."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> np.uint64(31)))


def permute(positions: np.ndarray, size: int | np.ndarray, key: int | np.ndarray) -> np.ndarray:
    """The values at `positions` when `range(size)` is shuffled by `key`.

    `size` and `key` may be arrays, with one value for each position.
    """
    if not positions.size:  # The size may then be 0.
        return positions.astype(np.int64)
    values = positions.astype(np.uint64)
    sizes, keys = (np.atleast_1d(np.asarray(item, np.uint64)) for item in (size, key))
    if (sizes == sizes[0]).all() and (keys == keys[0]).all():
        sizes, keys = sizes[:1], keys[:1]  # Each round's key is then worked out once.
    for round_number in range(1, _ROUNDS + 1):
        round_key = scramble(keys + np.uint64(round_number * _GOLDEN % 2**64))
        partners = round_key % sizes - values
        partners = np.minimum(partners, partners + sizes)  # Modulo the size, without dividing.
        swaps = scramble(round_key ^ np.maximum(values, partners)) >> np.uint64(63)
        values = np.where(swaps, partners, values)
    return values.astype(np.int64)
