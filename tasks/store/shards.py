"""One file of the store: the examples of a run of source rows, in Arrow's IPC format."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import StoreError
from ..examples.arrays import flat_values
from ..examples.text import Examples
from ..files import atomic_path
from ..prompts.prompt import NO_LABEL

_COUNTS_KEY = b"promptmix.counts"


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

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Shard":
        return cls(value["file"], value["size"], Counts(**value["counts"]))


def shard_name(rows: range) -> str:
    return f"{rows.start:012d}-{rows.stop:012d}.arrow"


def write_shard(path: Path, examples: Examples) -> Shard:
    return write_table(path, examples.table, count_examples(examples))


def write_table(path: Path, table: pa.Table, counts: Counts) -> Shard:
    table = table.replace_schema_metadata({_COUNTS_KEY: json.dumps(asdict(counts))})
    try:
        with (
            atomic_path(path) as scratch,
            pa.OSFile(str(scratch), "wb") as file,
            pa.ipc.new_file(file, table.schema) as writer,
        ):
            writer.write_table(table)
    except FileNotFoundError:
        # Another run finished this split first, and swept the scratch files of its folder away.
        if not path.exists():
            raise
    return Shard(path.name, path.stat().st_size, counts)


def find_shard(path: Path) -> Shard | None:
    """The shard, or None if it is missing or cut short: an Arrow file ends with its index."""
    try:
        with pa.OSFile(str(path)) as file:
            counts = json.loads(pa.ipc.open_file(file).schema.metadata[_COUNTS_KEY])
            return Shard(path.name, file.size(), Counts(**counts))
    except (OSError, ValueError):
        return None


def read_shard(path: Path) -> pa.Table:
    """Maps the file. It holds no descriptor, and its pages go when the table does."""
    with reading_shard(path), pa.memory_map(str(path)) as file:
        # Given the file and not its bytes, Arrow would wait for another thread to read the index.
        return pa.ipc.open_file(file.read_buffer()).read_all().replace_schema_metadata(None)


@contextmanager
def reading_shard(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise StoreError(
            f"{path}: this part of the store is gone or damaged ({error}). "
            "Run the command again to rebuild it."
        ) from None


def count_examples(examples: Examples) -> Counts:
    """Those that are only text have no tokens."""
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
