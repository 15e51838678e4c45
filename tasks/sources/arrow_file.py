"""An Arrow stream on disk, with the index that lets any batch be read on its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class ArrowFile:
    path: Path
    fingerprint: str
    size: int
    offsets: list[int]
    lengths: list[int]

    @classmethod
    def index(cls, path: Path, fingerprint: str) -> "ArrowFile":
        offsets, lengths = [], []
        # Plain reads, since mapping would leave a page or more of every batch resident.
        with pa.OSFile(str(path)) as file:
            reader = pa.ipc.open_stream(file)
            offset = file.tell()
            for batch in reader:
                if batch.num_rows:
                    offsets.append(offset)
                    lengths.append(batch.num_rows)
                offset = file.tell()
        return cls(path, fingerprint, path.stat().st_size, offsets, lengths)

    @classmethod
    def from_record(cls, record: Any, folder: Path) -> "ArrowFile | None":
        """The file that a note in `folder` describes, unless it is gone or cut short."""
        try:
            file = cls(**{**record, "path": folder / record["path"]})
            return file if file.path.stat().st_size == file.size else None
        except (TypeError, KeyError, OSError):
            return None

    def to_record(self, folder: Path) -> dict[str, Any]:
        # Relative where possible, so that PROMPTMIX_HOME can be moved to another machine.
        path = self.path.name if self.path.parent == folder else str(self.path)
        return {**vars(self), "path": path}

    def schema(self) -> pa.Schema:
        with pa.OSFile(str(self.path)) as file:
            return pa.ipc.open_stream(file).schema

    def map(self) -> pa.Buffer:
        """The whole file. It holds no descriptor, and is unmapped when its last slice goes."""
        with pa.memory_map(str(self.path)) as file:
            return file.read_buffer()
