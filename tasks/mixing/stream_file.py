"""A stream of examples as a file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ..examples.kinds import refuse_attachments
from ..outputs.card import Ingredient, as_text, card, left_out_notes, write_card
from ..outputs.kept_columns import kept_values, with_kept_types
from ..outputs.schemas import P3, Schema, count_warnings
from ..outputs.stream_file import write_stream_file
from ..system.overwriting import OverwriteGuard
from ..system.progress import progress
from .examples import ORIGIN, ExampleStream


def write_examples(
    stream: ExampleStream, count: int, path: Path, schema: Schema
) -> tuple[int, list[str]]:
    """Writes the first `count`, as Parquet if the name says so.

    Returns the number written, and warnings.
    """
    count = count if stream.length is None else min(count, stream.length)
    parts = [(member.task, member.lazy.rows) for member in stream.order.members]
    tasks, counts = [task for task, _ in parts], Counter[str]()
    is_p3 = isinstance(schema, P3)
    columns = {member: schema.sources(member.task) for member in stream.order.members}
    wanted = stream.columns if is_p3 and stream.order.text_only else columns
    types = stream.schema(wanted) if is_p3 else pa.schema([*ORIGIN, *schema.types(tasks)])
    types = with_kept_types(types, tasks)

    drawn = Counter[int]()

    def tables() -> Iterator[pa.Table]:
        for start in range(0, count, stream.chunk_size):
            examples = stream.table(start, min(start + stream.chunk_size, count), wanted)
            kept = kept_values(parts, examples["member"].to_numpy(), examples["row"].to_numpy())
            table, more = schema.table(examples, types, kept)
            counts.update(more)
            drawn.update(examples["member"].to_pylist())
            yield table
            advance(len(examples))

    if path.suffix.lower() != ".parquet":
        refuse_attachments(tasks, "JSON Lines", "Write a .parquet file")
    with progress("Writing", count) as advance:
        write_stream_file(path, types, tables(), omit_nulls=is_p3)
    order, warnings = stream.order, count_warnings(counts)
    about = (
        f"{count:,} examples of {order.mixture.name}, drawn by promptmix with seed {order.seed}."
    )
    notes = [*map(as_text, [about, *warnings]), *left_out_notes(order.mixture)]
    ingredients = (
        Ingredient.of(m.lazy, m.stored, examples=drawn[n]) for n, m in enumerate(order.members)
    )
    warnings += write_card(card_path(path), card(path.name, notes, ingredients), OverwriteGuard())
    return count - counts["unpaired"] - counts["too_long"], warnings


def card_path(path: Path) -> Path:
    """Arrow takes every file in a folder for data, unless its name starts like this."""
    return path.with_name(f"_{path.name}.md")
