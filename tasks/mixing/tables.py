"""A stream of examples as Arrow tables, and as a file."""

import itertools
import json
from pathlib import Path

import pyarrow as pa

from ..examples.arrays import IDS
from ..examples.features import AUDIO, SAMPLES, feature_schema
from ..experiment.specs import refuse_speech
from ..files import atomic_path
from ..progress import progress
from .examples import ExampleStream

FORMAT_VERSION = 1


def stream_schema(stream: ExampleStream) -> pa.Schema:
    types = {"task": pa.string(), "row": pa.int64(), "input_ids": IDS, "labels": IDS}
    for member in stream.order.members:
        types |= {column.name: column.type for column in feature_schema(member.task)}
    return pa.schema({name: types[name] for name in stream.columns()})


def example_table(stream: ExampleStream, schema: pa.Schema, start: int, stop: int) -> pa.Table:
    """The items with those numbers, as far as there are any. A column that a task lacks is null."""
    block = stream.read(start, stop)
    stream.failing_rows += int(block.replaced.sum())
    names = pa.array([member.task.name for member in stream.order.members])
    table = block.table().append_column("task", names.take(block.members))
    if stream.order.has_speech:
        table = table.append_column(AUDIO, pa.array(stream.clips(block), SAMPLES))
    columns = [
        table[name] if name in table.column_names else pa.nulls(len(table)) for name in schema.names
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def write_examples(stream: ExampleStream, count: int, path: Path) -> int:
    """Writes the first `count`, as Parquet if the name says so, and returns how many there were."""
    import pyarrow.parquet as pq

    count = count if stream.length is None else min(count, stream.length)
    with atomic_path(path) as scratch, progress("Writing", count) as advance:
        if path.suffix.lower() == ".parquet":
            schema = stream_schema(stream).with_metadata({"promptmix.format": str(FORMAT_VERSION)})
            with pq.ParquetWriter(scratch, schema) as writer:
                for start in range(0, count, stream.chunk_size):
                    stop = min(start + stream.chunk_size, count)
                    table = example_table(stream, schema, start, stop)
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
