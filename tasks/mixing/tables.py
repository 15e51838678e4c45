"""A stream of examples as Arrow tables, and as a file."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ..examples.features import feature_schema
from ..experiment.specs import refuse_speech
from ..files import atomic_path
from ..progress import progress
from .examples import ExampleStream

FORMAT_VERSION = 1


def stream_schema(stream: ExampleStream) -> pa.Schema:
    types = {"task": pa.string(), "row": pa.int64()}
    for member in stream.order.members:
        types |= {column.name: column.type for column in feature_schema(member.task)}
    return pa.schema({name: types[name] for name in stream.columns()})


def example_tables(
    stream: ExampleStream, schema: pa.Schema, count: int | None
) -> Iterator[pa.Table]:
    """The first `count` examples, or all. A column that a task lacks is null."""
    size = stream.chunk_size
    for start in itertools.count(0, size) if count is None else range(0, count, size):
        examples = stream.read(start, min(start + size, count or start + size))
        yield pa.Table.from_pylist(examples, schema)


def write_examples(stream: ExampleStream, count: int, path: Path) -> int:
    """Writes the first `count`, as Parquet if the name says so, and returns how many there were."""
    import pyarrow.parquet as pq

    count = count if stream.length is None else min(count, stream.length)
    with atomic_path(path) as scratch, progress("Writing", count) as advance:
        if path.suffix.lower() == ".parquet":
            schema = stream_schema(stream).with_metadata({"promptmix.format": str(FORMAT_VERSION)})
            with pq.ParquetWriter(scratch, schema) as writer:
                for table in example_tables(stream, schema, count):
                    writer.write_table(table)
                    advance(len(table))
        else:
            tasks = (member.task for member in stream.order.members)
            refuse_speech(tasks, "JSON Lines", "Write a .parquet file")
            with scratch.open("w", encoding="utf-8") as file:
                for example in itertools.islice(stream, count):
                    file.write(json.dumps(example) + "\n")
                    advance(1)
    return count
