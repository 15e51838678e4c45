"""Arrow's columns of lists, as flat values and offsets."""

import numpy as np
import pyarrow as pa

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
