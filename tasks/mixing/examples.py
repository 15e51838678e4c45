"""A mixture's examples, one by one."""

import copy

from ..examples.features import AUDIO
from .interleaving import BLOCK
from .order import MixtureOrder
from .reader import Item, Reader, check_shard

_ID_COLUMNS = ("inputs", "targets")
_CLIPS_AT_ONCE = 16


class ExampleStream(Reader):
    """The positions from `start` on that leave the shard's index when divided by its count."""

    _PLACE = "position"

    def __init__(
        self,
        order: MixtureOrder,
        start: int = 0,
        shard: tuple[int, int] = (0, 1),
        text_only: bool = False,
    ) -> None:
        if start < 0:
            raise ValueError(f"start is {start}, but must be 0 or more")
        self._index, self._stride = check_shard(shard)
        super().__init__(order, start)
        # How many examples to read together.
        self.chunk_size = _CLIPS_AT_ONCE if order.has_speech else BLOCK
        self._left_out = _ID_COLUMNS if text_only else ()

    def _restart(self, start: int) -> None:
        super()._restart(start)
        self._first = start + (self._index - start) % self._stride
        self._chunk: tuple[int, list[Item]] = (-1, [])

    @property
    def length(self) -> int | None:
        end = self.order.length
        return None if end is None else len(range(self._first, end, self._stride))

    @property
    def position(self) -> int:
        """The `start` at which a new stream would go on from here, the same for every shard."""
        position = self._start + self._consumed * self._stride
        if self.order.length is None:
            return position
        # The last round may have no example for this shard.
        end = max(self._start, self.order.length)
        return end if self._ended else min(position, end)

    def columns(self) -> list[str]:
        """The keys that any of its examples have."""
        names = {name for member in self.order.members for name in member.columns}
        if self.order.has_speech:
            names.add(AUDIO)
        return ["task", "row", *sorted(names.difference(self._left_out))]

    def item(self, number: int) -> Item:
        size = self.chunk_size
        chunk, within = divmod(number, size)
        if self._chunk[0] != chunk:
            self._chunk = chunk, self.read(chunk * size, (chunk + 1) * size)
        return copy.copy(self._chunk[1][within])

    def read(self, start: int, stop: int) -> list[Item]:
        """The items with those numbers, as far as there are any."""
        stop = stop if self.length is None else min(stop, self.length)
        first, stride = self._first, self._stride
        positions = range(first + start * stride, first + stop * stride, stride)
        examples: list[Item] = [{}] * len(positions)
        for member, places, indices in self.order.by_member(positions):
            columns = ["row", *(name for name in member.columns if name not in self._left_out)]
            rows = member.take(indices, columns).to_pylist()
            for place, row in zip(places.tolist(), rows, strict=True):
                examples[place] = {"task": member.task.name, **row}
        self.order.watch(positions)
        if self.order.has_speech:
            from .audio import clips_at

            for example, clip in zip(examples, clips_at(self.order, positions), strict=True):
                example[AUDIO] = clip
        return examples
