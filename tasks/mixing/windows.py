"""A mixture as rows of packed examples, any of which can be read directly.

Examples are packed in windows: runs of a fixed number of examples that fill a fixed number of rows.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from ..system.progress import progress
from .blocks import Block, BlockReader
from .interleaving import BLOCK
from .order import MixtureOrder
from .packing import Packing, fit_rows, pack_tightly
from .shared_work import SharedWork
from .window_size import WindowSize, window_size

# Without packing, a window is only what is read at once: at most this many bytes of source rows.
_UNPACKED_BYTES = 2**26


@dataclass(frozen=True)
class Window:
    block: Block
    packing: Packing
    size: WindowSize

    def take(self, start: int, stop: int | None = None) -> pa.Table:
        """A run of the examples in the order of the rows."""
        return self.block.examples.take(self.block.places[self.packing.order[start:stop]])

    @property
    def overflow(self) -> int:
        """How many examples found no room."""
        return len(self.block.places) - int(self.packing.row_starts[-1])

    def to_table(self) -> pa.Table:
        arrays = dict(self.packing._asdict(), places=self.block.places, size=self.size)
        metadata = {name: np.asarray(array, np.int64).tobytes() for name, array in arrays.items()}
        return self.block.examples.replace_schema_metadata(metadata)

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        metadata = table.schema.metadata
        arrays = {name.decode(): np.frombuffer(data, np.int64) for name, data in metadata.items()}
        block = Block(table.replace_schema_metadata(), arrays.pop("places"))
        size = WindowSize(*arrays.pop("size").tolist())
        return cls(block, Packing(**arrays), size)


class Windows:
    def __init__(
        self,
        order: MixtureOrder,
        lengths: Mapping[str, int],
        row_lengths: Mapping[str, int],
        pack: bool,
    ) -> None:
        """`lengths` limit each side of an example, and `row_lengths` each side of a row."""
        self._order, self._pack = order, pack
        self.reader = BlockReader(order, order.format.model_columns, lengths)
        self._room = np.array(list(row_lengths.values()))
        # Set where other processes of this machine read the same windows.
        self.shared: SharedWork | None = None
        self._last: tuple[int, Window] | None = None
        # For a finite stream, the examples without room in each window read so far.
        self.left_over: dict[int, pa.Table | None] = {}

    @cached_property
    def size(self) -> WindowSize:
        """The size that all windows have. With packing, it comes from the first."""
        if self._pack and self._order.length != 0:
            return self.window(0).size
        examples = min(BLOCK, max(1, int(_UNPACKED_BYTES / self._order.example_bytes)))
        return WindowSize(examples, examples)

    @cached_property
    def rows(self) -> int | None:
        """The number of rows before the tail, or None if there is no end."""
        if not self._count or not self._pack:
            return self._order.length
        return (self._count - 1) * self.size.rows + self.window(self._count - 1).packing.rows

    def has_row(self, row: int) -> bool:
        """Whether the row is before the tail. Reads the last window only if the row is near it."""
        if self._count is None or row <= (self._count - 1) * self.size.rows:
            return True
        return row < (self.rows or 0)

    def position_at(self, row: int) -> int:
        """The oldest position in this row and the later ones."""
        if not self.has_row(row):
            return self._order.length or 0
        if not self._pack:
            return row
        number, within = divmod(row, self.size.rows)
        order, starts = self.window(number).packing
        return number * self.size.examples + int(order[starts[within] : starts[-1]].min())

    def window(self, number: int) -> Window:
        if self._last is None or self._last[0] != number:
            self._last = None  # Frees it first.
            if self.shared:
                # No later window can be made before the first has given the size.
                count = self._count if number else 1
                table = self.shared.get(number, lambda n: self._make(n).to_table(), count)
                made = Window.from_table(table)
            else:
                made = self._make(number)
            self._last = number, made
            if self._order.length is not None:
                self.left_over[number] = made.take(-made.overflow) if made.overflow else None
        return self._last[1]

    @property
    def unread(self) -> list[int]:
        """The windows that `tail` has yet to read."""
        numbers = range(self._count or 0) if self._pack else ()
        return [number for number in numbers if number not in self.left_over]

    @cached_property
    def tail(self) -> Window | None:
        """The examples of a finite stream that found no room in their windows, or None.

        It reads every window that this process has not read yet.
        """
        unread = self.unread
        shown = progress("Finding examples left over from packing", len(unread))
        is_quiet = self._order.is_quiet or not unread
        with nullcontext(lambda _: None) if is_quiet else shown as advance:
            for number in unread:
                self.window(number)
                advance(1)
        parts = [part for _, part in sorted(self.left_over.items()) if part]
        if not parts:
            return None
        examples = pa.concat_tables(parts, promote_options="default")
        block = Block(examples, np.arange(len(examples)))
        return Window(block, self._arrange(block, len(examples), is_last=True), self.size)

    @property
    def _count(self) -> int | None:
        return self._order.length and -(-self._order.length // self.size.examples)

    def _make(self, number: int) -> Window:
        if self._pack and number == 0:
            size, block = window_size(self.reader, self._room)
        else:
            size = self.size
            block = self.reader.read(range(number * size.examples, (number + 1) * size.examples))
        count = len(block.places)
        if not self._pack:
            return Window(block, Packing(np.arange(count), np.arange(count + 1)), size)
        is_last = number * size.examples + count == self._order.length
        return Window(block, self._arrange(block, size.rows, is_last), size)

    def _arrange(self, block: Block, rows: int, is_last: bool) -> Packing:
        """No step follows the last window, so it needs no spare rows."""
        sizes = block.sizes(self._order.format.sides.values())
        tight = pack_tightly(sizes, self._room)
        return fit_rows(tight, sizes, self._room, min(rows, tight.rows) if is_last else rows)
