"""A stream of examples as Arrow tables, and as a file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ..examples.arrays import IDS
from ..examples.features import AUDIO, SAMPLES, feature_schema
from ..experiment.specs import refuse_speech
from ..outputs.schemas import P3, Schema, count_spelled
from ..outputs.stream_file import write_stream_file
from ..progress import progress
from .examples import ExampleStream


def stream_schema(stream: ExampleStream) -> pa.Schema:
    types = {"task": pa.string(), "row": pa.int64(), "input_ids": IDS, "labels": IDS}
    for member in stream.order.members:
        types |= {column.name: column.type for column in feature_schema(member.task)}
    return pa.schema({name: types[name] for name in stream.columns()})


def example_table(stream: ExampleStream, schema: pa.Schema, start: int, stop: int) -> pa.Table:
    """Items `start` to `stop`, or fewer if the stream ends. A column that a task lacks is null."""
    return P3().table(_read(stream, start, stop), schema)


def write_examples(
    stream: ExampleStream, count: int, path: Path, schema: Schema
) -> tuple[int, int]:
    """Writes the first `count`, as Parquet if the name says so.

    Returns the number written, and how many special tokens are written out in their data.
    """
    count = count if stream.length is None else min(count, stream.length)
    tasks, spelled = [member.task for member in stream.order.members], 0
    is_p3 = isinstance(schema, P3)
    if not (is_p3 and stream.order.text_only):
        stream = stream.with_columns(lambda member: schema.sources(member.task))
    origin = pa.schema({"task": pa.string(), "row": pa.int64()})
    types = stream_schema(stream) if is_p3 else pa.schema([*origin, *schema.types(tasks)])

    def tables() -> Iterator[pa.Table]:
        nonlocal spelled
        for start in range(0, count, stream.chunk_size):
            examples = _read(stream, start, min(start + stream.chunk_size, count))
            spelled += count_spelled(examples)
            yield schema.table(examples, types)
            advance(len(examples))

    if path.suffix.lower() != ".parquet":
        refuse_speech(tasks, "JSON Lines", "Write a .parquet file")
    with progress("Writing", count) as advance:
        write_stream_file(path, types, tables(), omit_nulls=is_p3)
    return count, spelled


def _read(stream: ExampleStream, start: int, stop: int) -> pa.Table:
    block = stream.read(start, stop)
    stream.failing_rows += int(block.replaced.sum())
    names = pa.array([member.task.name for member in stream.order.members])
    table = block.table().append_column("task", names.take(block.members))
    if stream.order.has_speech:
        table = table.append_column(AUDIO, pa.array(stream.clips(block), SAMPLES))
    return table
