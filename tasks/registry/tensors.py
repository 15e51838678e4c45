"""Arrow tables as a `tf.data.Dataset` of their rows."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from ..store.examples import flat_values

_DTYPES = {
    pa.bool_(): tf.bool,
    pa.int32(): tf.int32,
    pa.int64(): tf.int64,
    pa.float32(): tf.float32,
    pa.string(): tf.string,
}
_tables_by_handle: list[Callable[[], Iterable[pa.Table]]] = []


def dataset_of_rows(tables: Callable[[], Iterable[pa.Table]], schema: pa.Schema) -> tf.data.Dataset:
    """Whole tables cross from Python into TensorFlow, which is far cheaper than row by row."""
    _tables_by_handle.append(tables)
    return _dataset_maker(schema)(len(_tables_by_handle) - 1)


@functools.cache
def _dataset_maker(schema: pa.Schema) -> Any:
    """One graph for all tasks with these features.

    Tracing and optimising one for each task would delay a large mixture by a minute.
    """

    def columns(handle: int) -> Iterator[dict[str, Any]]:
        for table in _tables_by_handle[handle]():
            if len(table):
                yield {name: _to_numpy(table[name]) for name in schema.names}

    def rows(batch: dict[str, Any]) -> tf.data.Dataset:
        def row(index: tf.Tensor) -> dict[str, tf.Tensor]:
            return {name: _cell(column, index) for name, column in batch.items()}

        count = tf.size(batch["inputs_pretokenized"], out_type=tf.int64)
        return tf.data.Dataset.range(count).map(without_autograph(row))

    def dataset(handle: tf.Tensor) -> tf.data.Dataset:
        signature = {column.name: _signature(column.type) for column in schema}
        batches = tf.data.Dataset.from_generator(columns, output_signature=signature, args=[handle])
        return batches.flat_map(without_autograph(rows))

    return tf.function(dataset, input_signature=[tf.TensorSpec([], tf.int64)], autograph=False)


def without_autograph(function: Callable[..., Any]) -> Any:
    """Skips a source rewrite that plain tensor code does not need, once for each of many tasks."""
    return tf.autograph.experimental.do_not_convert(function)


def _signature(kind: pa.DataType) -> Any:
    if pa.types.is_list(kind):
        return tf.TensorSpec([None], _DTYPES[kind.value_type]), tf.TensorSpec([None], tf.int32)
    if pa.types.is_fixed_size_list(kind):
        return tf.TensorSpec([None, kind.list_size], _DTYPES[kind.value_type])
    return tf.TensorSpec([None], _DTYPES[kind])


def _to_numpy(column: pa.ChunkedArray) -> Any:
    if pa.types.is_list(column.type):
        values, offsets = flat_values(column)
        return _flat_to_numpy(values), offsets
    if pa.types.is_fixed_size_list(column.type):
        return _flat_to_numpy(column.combine_chunks().flatten()).reshape(len(column), -1)
    return _flat_to_numpy(column.combine_chunks())


def _flat_to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_string(array.type):
        array = array.cast(pa.binary())
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _cell(column: Any, index: tf.Tensor) -> tf.Tensor:
    if isinstance(column, tuple):
        values, offsets = column
        return values[offsets[index] : offsets[index + 1]]
    return column[index]
