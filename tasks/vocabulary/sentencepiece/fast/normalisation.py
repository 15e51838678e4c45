"""What a model's normalisation rules can do to a text, read from their compiled form."""

import numpy as np
from numpy.typing import NDArray

_IS_VALUE = 1 << 31
_ENDS_A_RULE = 1 << 8
_OFFSET_IS_SCALED = 1 << 9


class NormalisationRules:
    """A `precompiled_charsmap`: a byte count, a Darts double-array trie, then the replacements."""

    def __init__(self, charsmap: bytes) -> None:
        size = int.from_bytes(charsmap[:4], "little")
        self._replacements = charsmap[4 + size :]
        units = np.frombuffer(charsmap[4 : 4 + size], "<u4").astype(np.int64)
        index = np.flatnonzero(units < _IS_VALUE)
        nodes = units[index]
        # The children of a node lie at its base XOR their byte.
        self._byte = nodes & 0xFF
        self._parent_base = index ^ self._byte
        self._base = index ^ ((nodes >> 10) << np.where(nodes & _OFFSET_IS_SCALED, 8, 0))
        self._ends_a_rule = (nodes & _ENDS_A_RULE) > 0
        self._is_node = index > 0  # The first unit is the root.
        self._size = len(units)

    def can_produce(self, text: str) -> bool:
        return text.encode() in self._replacements

    def bytes_in_longer_rules(self) -> set[int]:
        """The bytes that some rule reads together with a neighbouring byte."""
        first, later = self._walk(self._is_node)
        continued = np.isin(self._base, self._parent_base[later], kind="table")
        return set(self._byte[later | (first & continued)].tolist())

    def can_change_visible_ascii(self) -> bool:
        first, later = self._walk((self._byte > ord(" ")) & (self._byte <= ord("~")))
        return bool(self._ends_a_rule[first | later].any())

    def _walk(self, allowed: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The nodes reached through allowed ones: in one step from the root, and in more."""
        first = self._children(~self._is_node) & allowed
        later, frontier = np.zeros_like(first), first
        while frontier.any():
            frontier = self._children(frontier) & allowed & ~later
            later |= frontier
        return first, later

    def _children(self, nodes: NDArray[np.bool_]) -> NDArray[np.bool_]:
        is_base = np.zeros(self._size, np.bool_)
        is_base[self._base[nodes]] = True
        children: NDArray[np.bool_] = is_base[self._parent_base] & self._is_node
        return children
