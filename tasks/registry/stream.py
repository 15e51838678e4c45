"""A stream as a `tf.data.Dataset`."""

import math

import pyarrow as pa
import tensorflow as tf

from ..examples.kinds.speech import AUDIO
from ..mixing.batches import BatchStream
from ..mixing.examples import ExampleStream
from ..mixing.indexable import Indexable
from .tensors import Example, call_python, numbers_below, table_rows, without_autograph


def tf_dataset(reader: ExampleStream | BatchStream) -> tf.data.Dataset:
    reader.is_wrapped = True
    return _examples(reader) if isinstance(reader, ExampleStream) else _batches(reader)


def _examples(stream: ExampleStream) -> tf.data.Dataset:
    # A dataset has one structure, so it keeps the columns that all tasks share.
    shared = {"task", "row", AUDIO} | set.intersection(*map(set, stream.columns.values()))
    schema = pa.schema(column for column in stream.schema() if column.name in shared)
    size = stream.chunk_size

    def table(number: int) -> pa.Table:
        return stream.table(number * size, (number + 1) * size)

    tables = numbers_below(None if stream.length is None else math.ceil(stream.length / size))
    return tables.flat_map(without_autograph(lambda number: table_rows(table, [number], schema)))


def _batches(stream: BatchStream) -> tf.data.Dataset:
    source = Indexable(stream)  # TensorFlow calls from several threads at once.
    specs = {
        name: tf.TensorSpec(shape, tf.float32 if name == "input_features" else tf.int32)
        for name, shape in stream.shapes().items()
    }

    def arrays(number: int) -> list[object]:
        item = source[int(number)]
        return [item[name].astype(spec.dtype.name, copy=False) for name, spec in specs.items()]

    def batch(number: tf.Tensor) -> Example:
        return dict(zip(specs, call_python(arrays, [number], list(specs.values())), strict=True))

    if stream.knows_length:
        return numbers_below(stream.length).map(without_autograph(batch))

    def exists(number: tf.Tensor) -> tf.Tensor:
        return call_python(lambda n: source.has(int(n)), [number], [tf.TensorSpec([], tf.bool)])[0]

    dataset = (
        numbers_below(None).take_while(without_autograph(exists)).map(without_autograph(batch))
    )
    # The length takes a pass over all examples, which only those who ask for it should pay for.
    dataset.cardinality = lambda: tf.constant(stream.length, tf.int64)
    return dataset
