"""An Arrow file in memory, of which only the parts in use are checked."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from ..checked_file import CheckedFile

_CONTINUATION = -1


@dataclass(frozen=True)
class MappedFile:
    blocks: CheckedFile
    descriptor: int
    content: pa.Buffer

    def check_header(self, offset: int) -> int:
        """Verifies the header of the schema or of a batch, and returns where it ends."""
        marker, size = struct.unpack("<ii", self.blocks.read(self.descriptor, 8, offset))
        if marker != _CONTINUATION:
            raise ValueError("a batch has no header")
        self.blocks.check(self.descriptor, size, offset + 8)
        return offset + 8 + int(size)

    def check(self, array: pa.Array) -> None:
        for part in filter(None, array.buffers()):
            self.blocks.check(self.descriptor, part.size, part.address - self.content.address)


@contextmanager
def map_file(blocks: CheckedFile) -> Iterator[MappedFile]:
    """Maps the file until its last slice is freed. The slices hold no file descriptor."""
    with pa.memory_map(str(blocks.path)) as file:
        blocks.recognise(file.fileno())
        yield MappedFile(blocks, file.fileno(), file.read_buffer())
