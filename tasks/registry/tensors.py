"""Arrow tables as a `tf.data.Dataset` of their rows.

Tables are asked for by number. A generator would be simpler, but TensorFlow logs an error for each
one that is unfinished when Python exits, and an endless mixture has hundreds.
"""

import atexit
import gc
import itertools
import threading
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
_has_python_calls = threading.Event()


def numbers_below(count: int | tf.Tensor | None) -> tf.data.Dataset:
    return tf.data.Dataset.counter() if count is None else tf.data.Dataset.range(count)


def table_rows(
    table: Callable[..., pa.Table], numbers: Sequence[tf.Tensor], schema: pa.Schema
) -> tf.data.Dataset:
    """The rows of `table(*numbers)`.

    Passing a whole table to TensorFlow is far faster than rows.
    """
    specs = {column.name: _specs(column.type) for column in schema}

    def arrays(*numbers: np.ndarray) -> list[Any]:
        found = table(*map(int, numbers))
        return [array for name in specs for array in _arrays(found[name])]

    tensors = iter(call_python(arrays, numbers, list(itertools.chain(*specs.values()))))
    columns = {name: _cells(*(next(tensors) for _ in parts)) for name, parts in specs.items()}
    return tf.data.Dataset.zip(columns)


def call_python(
    function: Callable[..., Any], arguments: Sequence[tf.Tensor], results: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """`tf.numpy_function`, with the shapes of its results. Only `arguments` may decide them."""
    _has_python_calls.set()
    dtypes = [spec.dtype for spec in results]
    # Run eagerly, it gives a single result without a list.
    tensors = tf.nest.flatten(tf.numpy_function(function, arguments, dtypes, stateful=False))
    for tensor, spec in zip(tensors, results, strict=True):
        tensor.set_shape(spec.shape)
    return list(tensors)


@atexit.register
def _close_iterators() -> None:
    """Stops the iterators' prefetch threads while they can still finish their Python calls.

    During shutdown Python would stop a thread in mid-call, and its iterator would wait for ever.
    """
    if _has_python_calls.is_set():
        iterator = tf.data.Iterator
        for item in gc.get_objects():
            if iterator in type(item).__mro__:
                vars(item).clear()


def without_autograph(function: Callable[..., Any]) -> Any:
    """Skips AutoGraph, which plain tensor code does not need and which costs time for each task."""
    return tf.autograph.experimental.do_not_convert(function)


def _specs(kind: pa.DataType) -> list[tf.TensorSpec]:
    """A column of lists is passed as two tensors: its items and its lengths."""
    if pa.types.is_list(kind):
        return [tf.TensorSpec([None], _DTYPES[kind.value_type]), tf.TensorSpec([None], tf.int64)]
    if pa.types.is_fixed_size_list(kind):
        return [tf.TensorSpec([None, kind.list_size], _DTYPES[kind.value_type])]
    return [tf.TensorSpec([None], _DTYPES[kind])]


def _arrays(column: pa.ChunkedArray) -> list[np.ndarray]:
    if pa.types.is_list(column.type):
        values, offsets = flat_values(column)
        # `rebatch` cycles through its sizes. An extra size of 1 finds no item left, which ends it.
        return [_to_numpy(values), np.append(np.diff(offsets), 1).astype(np.int64)]
    if pa.types.is_fixed_size_list(column.type):
        return [_to_numpy(column.combine_chunks().flatten()).reshape(-1, column.type.list_size)]
    return [_to_numpy(column.combine_chunks())]


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_string(array.type):
        array = array.cast(pa.binary())
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _cells(values: tf.Tensor, lengths: tf.Tensor | None = None) -> tf.data.Dataset:
    """A dataset of the column's cells. Slicing them in a `map` would take twenty times as long."""
    if lengths is None:
        return tf.data.Dataset.from_tensor_slices(values)
    return tf.data.Dataset.from_tensors(values).rebatch(lengths)
