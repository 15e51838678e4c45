"""A stream as a `tf.data.Dataset`."""

import itertools
from collections.abc import Iterator

import pyarrow as pa
import tensorflow as tf

from ..mixing.batches import BatchStream
from ..mixing.examples import ExampleStream
from ..mixing.reader import Item
from ..mixing.tables import example_tables, stream_schema
from ..store.features import AUDIO
from .tensors import dataset_of_rows


def tf_dataset(reader: ExampleStream | BatchStream) -> tf.data.Dataset:
    if isinstance(reader, ExampleStream):
        # A dataset has one structure, so it keeps the columns that all tasks share.
        schema = pa.schema(
            column
            for column in stream_schema(reader)
            if all(column.name in ("task", "row", AUDIO, *m.columns) for m in reader.order.members)
        )
        return dataset_of_rows(lambda: example_tables(reader, schema, reader.length), schema)

    def batches() -> Iterator[Item]:
        numbers = itertools.count() if reader.length is None else range(reader.length)
        return map(reader.item, numbers)

    signature = {
        name: tf.TensorSpec(shape, tf.float32 if name == "input_features" else tf.int32)
        for name, shape in reader.shapes().items()
    }
    return tf.data.Dataset.from_generator(batches, output_signature=signature)
