"""Arrow's columns of lists, as flat values and offsets."""

import numpy as np
import pyarrow as pa

from ..sources.arrow.reader import take_rows

IDS = pa.list_(pa.int32())
TEXTS = pa.list_(pa.string())


def flat_values(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The items of a column of lists, and the offsets from 0 at which its lists start and end."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    offsets = array.offsets.to_numpy()
    return array.flatten(), offsets - offsets[0]


def list_lengths(column: pa.ChunkedArray) -> np.ndarray:
    return np.diff(flat_values(column)[1])


def lists_of(values: np.ndarray | pa.Array, lengths: np.ndarray) -> pa.ListArray:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def with_column(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)


def with_rows(table: pa.Table, places: np.ndarray, rows: pa.Table) -> pa.Table:
    """The table with `rows` at these places, in the columns that `rows` has."""
    order = np.arange(len(table))
    order[places] = len(table) + np.arange(len(places))
    for name in rows.column_names if len(places) else ():
        both = pa.chunked_array([*table[name].chunks, *rows[name].chunks])
        table = with_column(table, name, take_rows(pa.table([both], [name]), order)[0])
    return table


def count_true(flags: pa.ChunkedArray) -> int:
    return sum(chunk.true_count for chunk in flags.chunks)


def without_skipped(examples: pa.Table) -> pa.Table:
    """Leaves out those that were too long, which keep their positions but have no tokens."""
    if "too_long" not in examples.column_names or not count_true(examples["too_long"]):
        return examples
    return examples.filter(~examples["too_long"].fill_null(False).to_numpy())
