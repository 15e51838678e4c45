"""A task's examples as a seqio data source."""

import functools
import itertools
import logging
import math
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import seqio
import tensorflow as tf

from ..checks.gate import pass_gate
from ..examples.features import feature_schema, task_features
from ..examples.fingerprints import data_fingerprint
from ..examples.lazy import LazySplit
from ..examples.planner import open_splits
from ..experiment.specs import Experiment, TaskSpec
from ..randomness import derive_key, permute
from ..sources.speech_rows import SpeechRows
from ..speech.features import MAX_SAMPLES
from ..store.audio import find_audio
from .tensors import call_python, table_rows, without_autograph
from .trimming import side_limits

WHOLE = seqio.ShardInfo(0, 1)

_ROWS_PER_SHARD = 2_000
_MAX_SHARDS = 256
# Each of a mixture's hundreds of tasks holds one table.
_ROWS_PER_TABLE = 128
CLIPS_PER_TABLE = 16
# tf.data calls from many threads. Rendering holds the GIL anyway, so one lock costs little.
LOCK = threading.Lock()
_logger = logging.getLogger("promptmix")


class PromptedSource(seqio.DataSource):  # type: ignore[misc]
    """Gives examples that are already rendered and tokenised. Touches no data until it is read."""

    def __init__(self, task: TaskSpec, experiment: Experiment) -> None:
        super().__init__(splits=(), performs_internal_shuffling=True)
        self.task, self.experiment = task, experiment
        # How many of the examples read so far had their `inputs` or `targets` shortened.
        self.truncated = Counter[str]()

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

    def pass_gate_if_here(self, split: str) -> None:
        """For a cached read. An older cache may hold wrong examples, but may lack its rows."""
        dataset = self.task.dataset
        if dataset.gated and dataset.source.is_on_this_machine(split):
            pass_gate(self.experiment, [lazy for _, lazy in open_splits([self.task], split).splits])

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        *,
        sequence_length: Mapping[str, int] | None = None,
        **unused: Any,
    ) -> tf.data.Dataset:
        seed = secrets.randbits(63) if seed is None else int(seed)
        shard, limits = shard_info or WHOLE, side_limits(sequence_length)
        reading = _Reading(self, str(split), shard, seed if shuffle else None, limits)
        with LOCK:
            pass_gate(self.experiment, [reading.reader])
            handle = len(_readings)
            _readings.append(reading)
        return _dataset_maker(feature_schema(self.task))(handle, reading.tables)


def shard_rows(size: int, shard: seqio.ShardInfo) -> range:
    """A shard's consecutive rows. They do not depend on the seed, so hosts never overlap."""
    index, count = shard.index, shard.num_shards
    return range(size * index // count, size * (index + 1) // count)


def warn_of_no_example(name: str, split: str, shard: seqio.ShardInfo) -> None:
    part = f" for shard {shard.index} of {shard.num_shards}" if shard.num_shards > 1 else ""
    _logger.warning("promptmix: %s has no example in the split %r%s.", name, split, part)


def clip_reader(split: LazySplit) -> Callable[[int], np.ndarray] | None:
    """Gives the first 30 s of a row's clip, from the store if it is there. None for text."""
    if not isinstance(rows := split.rows, SpeechRows):
        return None
    if over := rows.count_longer_than(MAX_SAMPLES):
        _logger.warning("promptmix: %s cuts %d clips to their first 30 s.", split.task.name, over)
    stored = find_audio(rows)
    read = stored.clip if stored else rows.audio
    return lambda row: read(row)[:MAX_SAMPLES]


class _Reading:
    """One shard as numbered tables."""

    def __init__(
        self,
        source: PromptedSource,
        split: str,
        shard: seqio.ShardInfo,
        seed: int | None,
        limits: Mapping[str, int],
    ) -> None:
        task, self._truncated, self._limits = source.task, source.truncated, limits
        self._task, self._split, self._shard, self._seed = task, split, shard, seed
        # Fail here with our own message, not later inside a TensorFlow error.
        content = data_fingerprint(task, split, task.dataset.source.open(split))
        self.reader = _open_split(task.base, split, content)
        self._rows = shard_rows(len(self.reader.rows), shard)
        self._clip = clip_reader(self.reader)
        self._step = CLIPS_PER_TABLE if self._clip else _ROWS_PER_TABLE
        self._empty_so_far = True
        self.tables = max(1, math.ceil(len(self._rows) / self._step))
        self.epochs = itertools.count()

    def table(self, epoch: int, number: int) -> pa.Table:
        task, rows = self._task, self._rows
        numbers: range | np.ndarray = rows[number * self._step : (number + 1) * self._step]
        if self._seed is not None and rows:
            key = derive_key(self._seed, task.name, self._split, self._shard.index, epoch)
            numbers = rows.start + permute(np.array(numbers) - rows.start, len(rows), key)
        with LOCK:
            examples = self.reader.of_rows(numbers).table
            kept = examples["row"].to_numpy()
            positions = self.reader.kept.before(kept) if task.score_eval else kept
            table = task_features(task, examples, positions, self._clip, with_row=True)
            table = self.reader.cut(table, self._limits)
            for side in self._limits:
                self._truncated[side] += int(table[f"truncated_{side}"].to_numpy().sum())
        self._empty_so_far &= not len(table)
        if self._empty_so_far and (epoch, number) == (0, self.tables - 1):
            warn_of_no_example(task.name, self._split, self._shard)
        return table


# The shared graph finds a reading by its index here. Entries, a few hundred bytes each, are never
# removed, since graphs and iterators may outlive a dataset's Python object.
_readings: list[_Reading] = []


@functools.cache
def _dataset_maker(schema: pa.Schema) -> Any:
    """One graph for all tasks with these features.

    Tracing and optimising one for each task would delay a large mixture by a minute.
    """
    integer = tf.TensorSpec([], tf.int64)

    def next_epoch(handle: int) -> np.int64:
        return np.int64(next(_readings[handle].epochs))

    def table(handle: int, epoch: int, number: int) -> pa.Table:
        return _readings[handle].table(epoch, number)

    def one_epoch(handle: tf.Tensor, tables: tf.Tensor) -> tf.data.Dataset:
        (epoch,) = call_python(next_epoch, [handle], [integer], stateful=True)
        rows = without_autograph(lambda number: table_rows(table, [handle, epoch, number], schema))
        return tf.data.Dataset.range(tables).flat_map(rows)

    def dataset(handle: tf.Tensor, tables: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensors((handle, tables)).flat_map(without_autograph(one_epoch))

    return tf.function(dataset, input_signature=[integer, integer], autograph=False)


@functools.lru_cache(maxsize=2048)
def _open_split(task: TaskSpec, split: str, content: str) -> LazySplit:
    """Cached, so that each shard need not compile the template and index the rows again."""
    return LazySplit(task, split)
