"""A stream of examples as a file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ..examples.kinds import refuse_attachments
from ..outputs.schemas import P3, Schema, count_spelled
from ..outputs.stream_file import write_stream_file
from ..system.progress import progress
from .examples import ORIGIN, ExampleStream


def write_examples(
    stream: ExampleStream, count: int, path: Path, schema: Schema
) -> tuple[int, int]:
    """Writes the first `count`, as Parquet if the name says so.

    Returns the number written, and how many special tokens are written out in their data.
    """
    count = count if stream.length is None else min(count, stream.length)
    tasks, spelled = [member.task for member in stream.order.members], 0
    is_p3 = isinstance(schema, P3)
    columns = {member: schema.sources(member.task) for member in stream.order.members}
    wanted = stream.columns if is_p3 and stream.order.text_only else columns
    types = stream.schema(wanted) if is_p3 else pa.schema([*ORIGIN, *schema.types(tasks)])

    def tables() -> Iterator[pa.Table]:
        nonlocal spelled
        for start in range(0, count, stream.chunk_size):
            examples = stream.table(start, min(start + stream.chunk_size, count), wanted)
            spelled += count_spelled(examples)
            yield schema.table(examples, types)
            advance(len(examples))

    if path.suffix.lower() != ".parquet":
        refuse_attachments(tasks, "JSON Lines", "Write a .parquet file")
    with progress("Writing", count) as advance:
        write_stream_file(path, types, tables(), omit_nulls=is_p3)
    return count, spelled
