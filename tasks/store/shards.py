"""One file of the store: the examples of a run of source rows, in Arrow's IPC format."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..checked_file import (
    CheckedFile,
    block_sums,
    checked_file,
    is_damage,
    keep_sums,
    kept_checksum,
)
from ..errors import StoreError
from ..examples.arrays import flat_values
from ..examples.text import Examples
from ..files import atomic_path
from ..prompts.prompt import NO_LABEL
from ..sources.mapped_file import MappedFile, map_file

_COUNTS_KEY = b"promptmix.counts"
# An Arrow file starts with magic bytes, and ends with its footer's size and the magic again.
_START_BYTES, _END_BYTES = 8, 10


@dataclass(frozen=True)
class Counts:
    """Target tokens include EOS. The last three count the twin: an example for each choice."""

    rows: int = 0
    examples: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    clipped: int = 0
    fitted: int = 0
    impossible: int = 0
    unlabelled: int = 0
    inputs_tokens: int = 0
    targets_tokens: int = 0
    twin_examples: int = 0
    twin_inputs_tokens: int = 0
    twin_targets_tokens: int = 0

    @classmethod
    def total(cls, parts: Iterable["Counts"]) -> "Counts":
        numbers, dropped = Counter[str](), Counter[str]()
        for part in parts:
            numbers.update({name: n for name, n in vars(part).items() if name != "dropped"})
            dropped.update(part.dropped)
        return cls(dropped=dict(sorted(dropped.items())), **numbers)


@dataclass(frozen=True)
class Shard:
    file: str
    size: int
    counts: Counts
    # 0.2.0 recorded none.
    checksum: str | None = None

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Shard":
        return cls(value["file"], value["size"], Counts(**value["counts"]), value.get("checksum"))

    @property
    def rows(self) -> range:
        return range(*map(int, Path(self.file).stem.split("-")))

    def at(self, path: Path) -> CheckedFile:
        return checked_file(path, self.size, self.checksum)


class UnreadableShardError(StoreError):
    def __init__(self, path: Path, cause: Exception) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    @property
    def problem(self) -> str:
        cause = getattr(self.cause, "strerror", None) or self.cause
        return f"{self.path}: this part of the store is gone or damaged ({cause})."

    def __str__(self) -> str:
        if is_damage(self.cause):
            return f"{self.problem} Run the command again to rebuild it."
        return f"Cannot read this part of the store: {self.cause}"


def shard_name(rows: range) -> str:
    return f"{rows.start:012d}-{rows.stop:012d}.arrow"


def write_shard(path: Path, examples: Examples) -> Shard:
    return write_table(path, examples.table, count_examples(examples))


def write_table(path: Path, table: pa.Table, counts: Counts) -> Shard:
    table = table.replace_schema_metadata({_COUNTS_KEY: json.dumps(asdict(counts))})
    content = _as_file(table)
    # The sums come first, since a shard that is found without them is not trusted.
    checksum = keep_sums(path, block_sums(content))
    try:
        with atomic_path(path) as scratch:
            scratch.write_bytes(content)
    except FileNotFoundError:
        # Another run finished this split first, and deleted the temporary files in its folder.
        if not path.exists():
            raise
    return Shard(path.name, content.size, counts, checksum)


def _as_file(table: pa.Table) -> pa.Buffer:
    """The table as an Arrow file. It is measured first, since a growing buffer gets copied."""

    def write(sink: pa.NativeFile) -> int:
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        return int(sink.tell())

    content = pa.allocate_buffer(write(pa.MockOutputStream()))
    write(pa.FixedSizeBufferWriter(content))
    return content


def find_shard(path: Path) -> Shard | None:
    """The shard at `path` if it matches its .sums file, or None. It needs no manifest."""
    if (checksum := kept_checksum(path)) is None:
        return None
    try:
        with pa.OSFile(str(path)) as file:
            checked_file(path, file.size(), checksum).check_afresh()
            counts = json.loads(pa.ipc.open_file(file).schema.metadata[_COUNTS_KEY])
            return Shard(path.name, file.size(), Counts(**counts), checksum)
    except (OSError, ValueError):
        return None


def read_shard(file: CheckedFile, columns: Sequence[str] | None = None) -> pa.Table:
    """Maps the file until the table is freed. The table holds no file descriptor."""
    try:
        with map_file(file) as mapped:
            # A stream comes back to a shard many times, and finding its blocks is slow.
            sound, part = file.sound_parts, tuple(columns or ())
            is_known = part in sound
            table = (
                pa.ipc.open_file(mapped.content).read_all() if is_known else unchecked_table(mapped)
            )
            table = table.select(columns) if columns else table
            if not is_known:
                for chunk in (chunk for column in table.columns for chunk in column.chunks):
                    mapped.check(chunk)
                sound.add(part)
    except (OSError, ValueError) as error:
        raise UnreadableShardError(file.path, error) from None
    return table.replace_schema_metadata(None)


def unchecked_table(file: MappedFile) -> pa.Table:
    """The file's table, with its metadata verified but not the contents of its buffers."""
    end = file.content.size - _END_BYTES
    index_size = int.from_bytes(file.blocks.read(file.descriptor, 4, end), "little")
    file.blocks.check(file.descriptor, index_size + _END_BYTES, end - index_size)
    # Given the file and not its bytes, Arrow would wait for another thread to read the index.
    reader = pa.ipc.open_file(file.content)
    offset = file.check_header(_START_BYTES)
    for _ in range(reader.num_record_batches):
        offset = file.check_header(offset) + pa.ipc.read_message(file.content[offset:]).body.size
    return reader.read_all()


def count_examples(examples: Examples) -> Counts:
    """Counts examples and their tokens. Text-only examples have no token counts."""
    table, more = examples.table, {}
    if "answer_choices" in table.column_names:
        more["twin_examples"] = len(flat_values(table["answer_choices"])[0])
    if "inputs" in table.column_names:
        input_lengths = np.diff(flat_values(table["inputs"])[1])
        more["inputs_tokens"] = int(input_lengths.sum())
        more["targets_tokens"] = len(flat_values(table["targets"])[0])
    if "choice_ids" in table.column_names:
        choices, offsets = flat_values(table["choice_ids"])
        more["twin_inputs_tokens"] = int(input_lengths.astype(np.int64) @ np.diff(offsets))
        more["twin_targets_tokens"] = len(choices.flatten())
    return Counts(
        rows=len(table) + examples.dropped.total(),
        examples=len(table),
        dropped=dict(sorted(examples.dropped.items())),
        clipped=examples.rendered.clipped,
        fitted=examples.fitted,
        impossible=examples.impossible,
        unlabelled=pc.sum(pc.equal(table["targets_pretokenized"], NO_LABEL)).as_py() or 0,
        **more,
    )
