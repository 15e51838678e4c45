"""The examples in a task's cache, read one file at a time and on the caller's thread.

seqio's own reader keeps 16 or more files of each task open, with threads for each. A mixture of
hundreds of tasks then passes the usual limit of 1,024 open files.
"""

import functools
import json
from typing import Any

import seqio
import tensorflow as tf

from .tensors import Example, without_autograph

# Each feature's name, type and shape.
Features = tuple[tuple[str, str, tuple[int | None, ...]], ...]
_DAMAGED = (
    " is damaged, or could not be read to its end. `promptmix verify` on its folder tells which, "
    "and the `promptmix cache` command that wrote it rebuilds it."
)


def cached_examples(
    folder: str,
    split: str,
    sizes: list[int] | None,
    shuffle: bool,
    seed: int | None,
    shard: seqio.ShardInfo,
) -> tf.data.Dataset:
    """The cached examples of one split, for one shard.

    `sizes` has the number of records in each file, which lets an error name a damaged file. It is
    None for a cache that seqio's own script wrote.
    """
    with tf.io.gfile.GFile(seqio.utils.get_cached_info_path(folder, split)) as file:
        info = json.load(file)
    prefix, count = seqio.utils.get_cached_tfrecord_prefix(folder, split), info["num_shards"]
    paths = [f"{prefix}-{number:05d}-of-{count:05d}" for number in range(count)]
    hosts, host = shard.num_shards, shard.index
    if count % hosts == 0:
        paths, sizes, hosts = paths[host::hosts], sizes and sizes[host::hosts], 1
    # If the files do not divide evenly among the hosts, each host takes its share of every file.
    firsts = tf.constant([(host + number) % hosts for number in range(len(paths))], tf.int64)
    columns = (paths, firsts, tf.constant(sizes, tf.int64)) if sizes else (paths, firsts)
    files = tf.data.Dataset.from_tensor_slices(columns)
    if shuffle:
        files = files.shuffle(len(paths), seed)
    features = tuple((name, f["dtype"], tuple(f["shape"])) for name, f in info["features"].items())
    return _reader(features, hosts)(files)


@functools.cache
def _reader(features: Features, step: int) -> Any:
    """One graph for all tasks with these features."""
    stored = {name: _as_stored(dtype, shape) for name, dtype, shape in features}

    def records(path: tf.Tensor, first: tf.Tensor, size: Any = None) -> tf.data.Dataset:
        found = tf.data.TFRecordDataset(path) if size is None else _all_records(path, size)
        return found.shard(step, first)

    def parse(record: tf.Tensor) -> Example:
        example = tf.io.parse_single_example(record, stored)
        return {name: tf.cast(example[name], dtype) for name, dtype, _ in features}

    def read(files: tf.data.Dataset) -> tf.data.Dataset:
        return files.flat_map(without_autograph(records)).map(without_autograph(parse))

    return tf.function(read, autograph=False)


def _all_records(path: tf.Tensor, size: tf.Tensor) -> tf.data.Dataset:
    """The `size` records of a file, or an error that names the file and the fix.

    TensorFlow checks each record's CRC, but its error names neither. So its error is ignored, which
    ends the file early, and reading then runs on into a dataset that raises ours.
    """

    def fail(path: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([tf.debugging.Assert(False, [path + _DAMAGED])]):
            return tf.identity(path)

    # Yields nothing, but raises if the file does not open. `ignore_errors` would retry that for
    # ever.
    opening = tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1).skip(1)
    records = tf.data.TFRecordDataset(path).ignore_errors(log_warning=True)
    failing = tf.data.Dataset.from_tensors(path).map(without_autograph(fail))
    return opening.concatenate(records).concatenate(failing).take(size)


def _as_stored(dtype: str, shape: tuple[int | None, ...]) -> Any:
    kind = "int64" if dtype in ("int32", "bool") else dtype
    if shape[:1] == (None,):
        return tf.io.FixedLenSequenceFeature(shape[1:], kind, allow_missing=True)
    return tf.io.FixedLenFeature(shape, kind)
