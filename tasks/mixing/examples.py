"""A mixture's examples, one by one."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from ..examples.features import AUDIO
from .blocks import Block, BlockReader
from .interleaving import BLOCK
from .member import Member
from .order import MixtureOrder
from .reader import Item, Reader, check_shard

_ID_COLUMNS = ("inputs", "targets")
_CLIPS_AT_ONCE = 16
# Measured in source rows. Their ids take ten times as much as Python lists.
_BYTES_AT_ONCE = 2**23


class ExampleStream(Reader):
    """The iterator that `promptmix.stream` returns.

    Shard `(i, k)` gives the positions n from `start` on with `n % k == i`. Save and restore the
    position with `state_dict` and `load_state_dict`.

    Attributes:
        position: How far the stream has come, counted over all shards.
        failing_rows: How many examples so far replaced a row on which the template failed.
    """

    _PLACE = "position"

    def __init__(
        self,
        order: MixtureOrder,
        start: int = 0,
        shard: tuple[int, int] = (0, 1),
        columns: Callable[[Member], Sequence[str]] | None = None,
    ) -> None:
        """`columns`, if given, picks the columns to read for each task."""
        if start < 0:
            raise ValueError(f"start is {start}, but must be 0 or more")
        self._index, self._stride = check_shard(shard)
        self._columns = columns
        super().__init__(order, start)
        # How many examples to read together.
        fitting = max(1, int(_BYTES_AT_ONCE / order.example_bytes))
        self.chunk_size = min(_CLIPS_AT_ONCE if order.has_speech else BLOCK, fitting)
        self.failing_rows = 0

    def with_columns(self, columns: Callable[[Member], Sequence[str]]) -> "ExampleStream":
        """The same examples, from the same start."""
        return ExampleStream(self.order, self._start, (self._index, self._stride), columns)

    def _restart(self, start: int) -> None:
        super()._restart(start)
        order = self.order
        self._keys = {member: _keys_of(member, self._columns, order) for member in order.members}
        self._reader = BlockReader(order, self._keys.__getitem__)
        # This shard's first position, in the order's own count.
        self._first = start + (self._index - start) % self._stride - order.first_place
        self._chunk: tuple[int, list[Item], list[bool]] = (-1, [], [])

    @property
    def length(self) -> int | None:
        end = self.order.length
        return None if end is None else len(range(self._first, end, self._stride))

    @property
    def position(self) -> int:
        """Pass it as `start` to resume. Shards that have given equally many items agree on it."""
        position = self._start + self._consumed * self._stride
        if self.order.length is None:
            return position
        # The last round may have no example for this shard.
        end = max(self._start, self.order.first_place + self.order.length)
        return end if self._ended else min(position, end)

    def position_at(self, place: int, /, packing_version: int = 0) -> int:
        position, end = place - self.order.first_place, self.order.length
        return position if end is None else min(position, end)

    def columns(self) -> list[str]:
        """The keys that any of its examples have."""
        names = {name for keys in self._keys.values() for name in keys[1:]}
        return ["task", "row", *sorted(names | {AUDIO} if self.order.has_speech else names)]

    def item(self, number: int) -> Item:
        size = self.chunk_size
        chunk, within = divmod(number, size)
        if self._chunk[0] != chunk:
            self._chunk = (-1, [], [])  # Frees it first.
            block = self.read(chunk * size, (chunk + 1) * size)
            self._chunk = chunk, self._as_dicts(block), block.replaced.tolist()
        self.failing_rows += self._chunk[2][within]
        return copy.copy(self._chunk[1][within])

    def read(self, start: int, stop: int) -> Block:
        """Items `start` to `stop`, or fewer if the stream ends."""
        stop = stop if self.length is None else min(stop, self.length)
        first, stride = self._first, self._stride
        block = self._reader.read(range(first + start * stride, first + stop * stride, stride))
        self.order.warn_of_failures(block.failures)
        return block

    def clips(self, block: Block) -> list[np.ndarray]:
        from .audio import clips_at

        rows = block.examples["row"].take(block.places).to_pylist()
        return clips_at(self.order, block.positions, rows)

    def _as_dicts(self, block: Block) -> list[Item]:
        columns, keys = block.table().to_pydict(), list(self._keys.values())
        examples = [
            {"task": self.order.members[member].task.name}
            | {key: columns[key][place] for key in keys[member]}
            for place, member in enumerate(block.members.tolist())
        ]
        if self.order.has_speech:
            for example, clip in zip(examples, self.clips(block), strict=True):
                example[AUDIO] = clip
        return examples


def _keys_of(
    member: Member, columns: Callable[[Member], Sequence[str]] | None, order: MixtureOrder
) -> list[str]:
    if columns:
        return ["row", *columns(member)]
    if not order.text_only:
        return ["row", *member.columns]
    return ["row", *(name for name in member.export_columns if name not in _ID_COLUMNS)]
