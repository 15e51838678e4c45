"""The lengths at a run of positions, which is all that packing needs.

An example is made only if no index has its length. It is then held for the batch that it goes in.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from ..examples.index.split_index import pack_index, saved_index_path, unpack_index
from ..sources.arrow.reader import equal_runs
from ..store.lengths import LengthIndex
from ..system.home_cache import read_cached, try_write_cached
from .blocks import Block, BlockReader, distinct
from .order import MixtureOrder

# Fewer tokens are made again as soon as a file is found.
_TOKENS_WORTH_SAVING = 2**17
_KEPT_TOKENS = 2**22
# An index of up to this many examples is read once, and kept in memory.
_SMALL_INDEX = 2**14


class SizeReader:
    def __init__(self, order: MixtureOrder, limits: Mapping[str, int]) -> None:
        self.blocks, self._limits = BlockReader(order, order.format.model_columns, limits), limits
        # Whether others make some of the batches. If not, looking lengths up only costs time.
        self.is_divided = False
        self.held: Block | None = None
        self._next: int | None = None

    def read(self, positions: range | np.ndarray, *, save: bool = False) -> np.ndarray:
        """Each side's length after the cut. With `save`, a later start finds them in the home."""
        blocks, columns = self.blocks, self.blocks.order.format.sides.values()
        numbers = blocks.numbers(positions)
        path = saved_index_path(blocks.key(numbers)) if save else None
        if path and (saved := read_cached(path, unpack_index)):
            return np.stack(list(saved.values()), axis=1)
        ascending, places = np.unique(numbers, return_inverse=True)
        sizes = self._indexed(ascending, self.is_divided or save)
        is_unknown = (sizes > list(self._limits.values())).any(axis=1)
        if len(unknown := ascending[is_unknown]):
            if not self.held or self.held.find(unknown).min() < 0:
                more = self._upcoming(positions) if is_unknown.all() else unknown
                wanted = distinct(np.concatenate([unknown, more, self._worth_keeping()]))
                self.held = self.held and self.held.among(wanted)  # The rest is freed first.
                self.held = blocks.gather(wanted, self.held, is_common=True, shown=save)
            sizes[is_unknown] = blocks.gather(unknown, self.held).sizes(columns)
        self._next = positions.stop if isinstance(positions, range) else None
        # A skipped example counts as one token, so that no row is without any.
        sizes[~sizes.any(axis=1)] = 1
        if path and sizes[is_unknown].sum() > _TOKENS_WORTH_SAVING:
            try_write_cached(path, dict(zip(columns, sizes[places].T, strict=True)), pack_index)
        return np.asarray(sizes[places])

    def _upcoming(self, positions: range | np.ndarray) -> np.ndarray:
        """A stream that goes on makes small windows together, since each task's call counts."""
        if not isinstance(positions, range) or positions.start != self._next:
            return np.zeros(0, np.int64)
        count = self.blocks.most_at_once // len(positions) * len(positions)
        return self.blocks.numbers(range(positions.start, positions.start + count))

    def _worth_keeping(self) -> np.ndarray:
        """The examples whose inputs were cut, which is slow to do again in the next epoch."""
        if not self.held:
            return np.zeros(0, np.int64)
        cut = self.held.numbers[self.held.examples["truncated_inputs"].to_numpy()]
        return np.asarray(cut[: _KEPT_TOKENS // sum(self._limits.values())])

    def _indexed(self, ascending: np.ndarray, looks_up: bool) -> np.ndarray:
        """A length over its limit is unknown: it has no index, or is yet to be cut."""
        sizes = np.full((len(ascending), len(self._limits)), np.iinfo(np.int64).max)
        members, indices = self.blocks.locate(ascending)
        for member, own in equal_runs(members) if looks_up else ():
            if isinstance(index := self._indexes[member], np.ndarray):
                sizes[own] = index[indices[own]]
            elif index:
                sizes[own] = index.sizes(indices[own])
        return sizes

    @cached_property
    def _indexes(self) -> list[LengthIndex | np.ndarray | None]:
        found = (member.length_index(self._limits) for member in self.blocks.order.members)
        return [x.sizes() if x and len(x.stored) <= _SMALL_INDEX else x for x in found]
