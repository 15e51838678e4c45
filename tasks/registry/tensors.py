"""Arrow tables as a `tf.data.Dataset` of their rows.

Tables are asked for by number. A generator would be simpler, but TensorFlow logs an error for each
one that is unfinished when Python exits, and an endless mixture has hundreds.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from ..examples.arrays import flat_values

Example = dict[str, tf.Tensor]

_DTYPES = {
    pa.bool_(): tf.bool,
    pa.int32(): tf.int32,
    pa.int64(): tf.int64,
    pa.float32(): tf.float32,
    pa.string(): tf.string,
}


def table_rows(
    table: Callable[..., pa.Table], numbers: Sequence[tf.Tensor], schema: pa.Schema
) -> tf.data.Dataset:
    """The rows of `table(*numbers)`, which cross into TensorFlow far faster whole than singly."""
    specs = {column.name: _specs(column.type) for column in schema}

    def arrays(*numbers: np.ndarray) -> list[Any]:
        found = table(*map(int, numbers))
        columns = (_arrays(found[name]) for name in specs)
        return [np.int64(len(found)), *itertools.chain.from_iterable(columns)]

    wanted = [tf.TensorSpec([], tf.int64), *itertools.chain.from_iterable(specs.values())]
    tensors = iter(call_python(arrays, numbers, wanted))
    count = next(tensors)
    columns = {name: [next(tensors) for _ in parts] for name, parts in specs.items()}

    def row(index: tf.Tensor) -> Example:
        return {name: _cell(index, *parts) for name, parts in columns.items()}

    return tf.data.Dataset.range(count).map(without_autograph(row))


def call_python(
    function: Callable[..., Any], arguments: Sequence[tf.Tensor], results: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """`tf.numpy_function`, with the shapes of its results."""
    tensors = tf.numpy_function(function, arguments, [spec.dtype for spec in results])
    for tensor, spec in zip(tensors, results, strict=True):
        tensor.set_shape(spec.shape)
    return list(tensors)


def without_autograph(function: Callable[..., Any]) -> Any:
    """Skips a source rewrite that plain tensor code does not need, once for each of many tasks."""
    return tf.autograph.experimental.do_not_convert(function)


def _specs(kind: pa.DataType) -> list[tf.TensorSpec]:
    """A column of lists crosses as their items and offsets."""
    if pa.types.is_list(kind):
        return [tf.TensorSpec([None], _DTYPES[kind.value_type]), tf.TensorSpec([None], tf.int32)]
    if pa.types.is_fixed_size_list(kind):
        return [tf.TensorSpec([None, kind.list_size], _DTYPES[kind.value_type])]
    return [tf.TensorSpec([None], _DTYPES[kind])]


def _arrays(column: pa.ChunkedArray) -> list[np.ndarray]:
    if pa.types.is_list(column.type):
        values, offsets = flat_values(column)
        return [_to_numpy(values), offsets]
    if pa.types.is_fixed_size_list(column.type):
        return [_to_numpy(column.combine_chunks().flatten()).reshape(-1, column.type.list_size)]
    return [_to_numpy(column.combine_chunks())]


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_string(array.type):
        array = array.cast(pa.binary())
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _cell(index: tf.Tensor, values: tf.Tensor, offsets: tf.Tensor | None = None) -> tf.Tensor:
    return values[index] if offsets is None else values[offsets[index] : offsets[index + 1]]
