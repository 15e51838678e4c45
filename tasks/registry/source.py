"""A task's examples as a seqio data source."""

import functools
import itertools
import logging
import math
import secrets
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import seqio
import tensorflow as tf

from ..experiment.specs import TaskSpec
from ..store.features import feature_schema, task_features
from ..store.fingerprints import data_fingerprint
from ..store.on_demand import OnDemandSplit, growing_batches
from ..store.permutation import derive_key, permute
from .tensors import dataset_of_rows

_ROWS_PER_SHARD = 2_000
_MAX_SHARDS = 256
_CLIPS_PER_TABLE = 16
# tf.data calls from many threads. Rendering holds the GIL anyway, so one lock costs little.
_LOCK = threading.Lock()


class PromptedSource(seqio.DataSource):  # type: ignore[misc]
    """Gives examples that are already rendered and tokenised. Touches no data until it is read."""

    def __init__(self, task: TaskSpec) -> None:
        super().__init__(splits=(), performs_internal_shuffling=True)
        self.task = task

    def __repr__(self) -> str:
        return f"PromptedSource({self.task.name})"

    @property
    def splits(self) -> Sequence[str]:
        return self.task.dataset.source.splits()

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def num_input_examples(self, split: str) -> int:
        return self.task.dataset.source.size(split)

    def list_shards(self, split: str) -> Sequence[str]:
        count = min(
            max(1, math.ceil(self.num_input_examples(split) / _ROWS_PER_SHARD)), _MAX_SHARDS
        )
        return [f"{split}-{index:05d}-of-{count:05d}" for index in range(count)]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        **unused: Any,
    ) -> tf.data.Dataset:
        """A shard is a run of rows whatever the seed, so hosts with different seeds share none."""
        task, split, twin = self.task, str(split), self.task.score_eval
        # Fail here with our own message, not later inside a TensorFlow error.
        content = data_fingerprint(task, split, task.dataset.source.open(split))
        reader = _open_split(task.base, split, content)
        size = len(reader.rows)

        index, count = (shard_info.index, shard_info.num_shards) if shard_info else (0, 1)
        shard = range(size * index // count, size * (index + 1) // count)
        seed = secrets.randbits(63) if seed is None else int(seed)
        epochs = itertools.count()
        clip = None
        if task.is_speech:
            from .speech import clip_reader

            clip = clip_reader(task, reader.rows)

        def features(numbers: range | np.ndarray) -> pa.Table:
            with _LOCK:
                examples = reader.examples(numbers).table
                rows = examples["row"].to_numpy()
                positions = reader.positions(rows) if twin else rows
                return task_features(task, examples, positions, clip)

        def tables() -> Iterator[pa.Table]:
            key = derive_key(seed, task.name, split, index, next(epochs))
            for numbers in _small_batches(shard) if clip else growing_batches(shard):
                if shuffle:
                    order = permute(np.array(numbers) - shard.start, len(shard), key)
                    yield features(shard.start + order)
                else:
                    yield features(numbers)

        return dataset_of_rows(tables, feature_schema(task))


def _small_batches(rows: range) -> Iterator[range]:
    return (rows[i : i + _CLIPS_PER_TABLE] for i in range(0, len(rows), _CLIPS_PER_TABLE))


@functools.lru_cache(maxsize=2048)
def _open_split(task: TaskSpec, split: str, content: str) -> OnDemandSplit:
    """Kept between shards, which would otherwise compile and number the rows again."""
    reader = OnDemandSplit(task, split)
    for warning in reader.warnings():
        logging.getLogger("promptmix").warning("promptmix: %s", warning)
    return reader
