"""Uncached examples of one task or of a whole mixture, as a `tf.data` pipeline over the stream.

A seed and a table's number decide its examples, so TensorFlow can save and restore an iterator.
Users' saved iterators name the steps of the pipeline, so those must stay as they are.
"""

import functools
import math
import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import seqio
import tensorflow as tf

from ..examples.features import feature_schema
from ..examples.kinds.speech import AUDIO, CLIP
from ..experiment.specs import MixtureSpec
from ..mixing.blocks import BlockReader
from ..mixing.member import Member
from ..mixing.order import MixtureOrder
from ..sources.speech_rows import SpeechRows
from ..system import log
from ..system.randomness import derive_key
from .lengths import side_limits
from .tensors import numbers_below, table_rows, without_autograph

WHOLE = seqio.ShardInfo(0, 1)
# tf.data calls from many threads. Rendering holds the GIL anyway, so one lock costs little.
LOCK = threading.Lock()

# An endless mixture's tables double in size. Small ones give the first example soon, and large ones
# read many rows of each task at once.
_FIRST_TABLE = 2**10
_LARGEST_TABLE = 2**15
# Where seqio mixes, each of hundreds of tasks holds one table.
_TASK_TABLE = 128
# The most bytes of source rows in any table.
_TABLE_BYTES = 2**25


class Part(NamedTuple):
    """A task that is read."""

    # In seqio, so with any prefix.
    name: str
    member: Member
    truncated: Counter[str]
    rate: float = 1


class Reading:
    """One host's examples as numbered tables, for any seed: one epoch of them, or without end."""

    def __init__(
        self,
        parts: Sequence[Part],
        schema: pa.Schema,
        lengths: Mapping[str, int] | None,
        shard: seqio.ShardInfo,
        *,
        endless: bool = False,
        shuffle: bool = True,
    ) -> None:
        self.schema, self._limits, self._host = schema, side_limits(lengths), shard.index
        self._epochs, self._shuffle = None if endless else 1, shuffle
        self._parts, self._runs = list[Part](), list[range]()
        for part in parts:
            if run := part.member.shard(shard.index, shard.num_shards):
                self._parts.append(part)
                self._runs.append(run)
            else:
                warn_of_no_example(part.name, part.member.lazy.name, shard)
            rows = part.member.lazy.rows
            if isinstance(rows, SpeechRows) and (over := rows.count_longer_than(CLIP.longest)):
                log.warn(f"{part.name} cuts {over} clips to their first 30 s.")
        self._rates = [part.rate for part in self._parts]
        self._reader: Callable[[int], BlockReader] = functools.lru_cache(maxsize=4)(
            self._new_reader
        )
        self.tables: int | None = 0
        if self._parts:
            # Not the store's sizes, so that a saved iterator resumes the same with or without it.
            sizes = [part.member.lazy.example_bytes for part in self._parts]
            fitting = max(1, int(_TABLE_BYTES / np.average(sizes, weights=self._rates)))
            most = min(part.member.lazy.format.most_at_once for part in self._parts)
            self._largest = min(_LARGEST_TABLE if endless else _TASK_TABLE, most, fitting)
            self.tables = None if endless else math.ceil(sum(map(len, self._runs)) / self._largest)

    def end_at_budget(self, mixture: MixtureSpec, shard: seqio.ShardInfo, seed: int) -> None:
        """Gives this host's part of the budget. Its length depends on the seed, which is fixed."""
        if self._parts:
            budget = len(range(shard.index, mixture.budget, shard.num_shards))
            reader = self._new_reader(seed, mixture=replace(mixture, budget=budget))
            self._reader, length = lambda _: reader, reader.order.length or 0
            self.tables = bisect_left(
                range(length), length, key=lambda n: table_positions(n, self._largest).start
            )

    def table(self, seed: int, number: int) -> pa.Table:
        with LOCK:
            reader, positions = self._reader(seed), table_positions(number, self._largest)
            table = reader.read(positions).table()
            members = table["member"].to_numpy()
            for side in self._limits:
                cut = np.bincount(members[table[f"truncated_{side}"].to_numpy()])
                for member in np.flatnonzero(cut):
                    self._parts[member].truncated[side] += int(cut[member])
            if AUDIO not in self.schema.names:
                return table
            # Not perturbed, since those of a seqio cache cannot be.
            clips = reader.order.attachments(positions, table["row"].to_pylist(), augment=False)
            return CLIP.append(table, clips, cut=True)

    def _new_reader(self, seed: int, **options: Any) -> BlockReader:
        order = MixtureOrder(
            [part.member for part in self._parts],
            self._rates,
            derive_key("seqio", seed, self._host),
            self._epochs,
            runs=self._runs,
            shuffled=self._shuffle,
            **options,
        ).cut_to(self._limits)
        columns = [name for name in self.schema.names if name != AUDIO]
        return BlockReader(order, columns, self._limits, offers_skipping=False)


def mixture_dataset(reading: Reading, seed: int | None) -> tf.data.Dataset:
    return _rows(reading.table, reading.schema, _seeds(seed), reading.tables)


def task_dataset(
    part: Part,
    lengths: Mapping[str, int] | None,
    shard: seqio.ShardInfo,
    shuffle: bool,
    seed: int | None,
) -> tf.data.Dataset:
    reading = Reading([part], feature_schema(part.member.task), lengths, shard, shuffle=shuffle)
    with LOCK:
        handle = len(_readings)
        _readings.append(reading)
    seeds = _seeds(seed) if shuffle else tf.data.Dataset.range(1)
    return _shared_graph(reading.schema)(seeds, handle, reading.tables)


def warn_of_no_example(name: str, split: str, shard: seqio.ShardInfo) -> None:
    part = f" for shard {shard.index} of {shard.num_shards}" if shard.num_shards > 1 else ""
    log.warn(f"{name} has no example in the split {split!r}{part}.")


def table_positions(number: int, largest: int) -> range:
    """Tables double in size until they reach `largest`."""
    start, size = 0, min(_FIRST_TABLE, largest)
    while number and size < largest:
        number, start, size = number - 1, start + size, min(2 * size, largest)
    return range(start + number * size, start + (number + 1) * size)


def _seeds(seed: int | None) -> tf.data.Dataset:
    """One seed. As after TensorFlow's own shuffle, each further iterator or epoch has another."""
    return tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1)


def _rows(
    table: Callable[..., pa.Table],
    schema: pa.Schema,
    seeds: tf.data.Dataset,
    count: int | tf.Tensor | None,
    *first: tf.Tensor,
) -> tf.data.Dataset:
    """The rows of `table(*first, seed, number)` for each number below `count`, if there is one."""

    def of_seed(seed: tf.Tensor) -> tf.data.Dataset:
        rows = without_autograph(lambda number: table_rows(table, [*first, seed, number], schema))
        return numbers_below(count).flat_map(rows)

    return seeds.flat_map(without_autograph(of_seed))


# The shared graph finds a reading by its index here. Entries, a few kB each, are never removed,
# since graphs and iterators may outlive a dataset's Python object.
_readings: list[Reading] = []


@functools.cache
def _shared_graph(schema: pa.Schema) -> Any:
    """One graph for all tasks with these features.

    Tracing and optimising one for each task would delay a large mixture by a minute.
    """

    def table(handle: int, seed: int, number: int) -> pa.Table:
        return _readings[handle].table(seed, number)

    def dataset(seeds: tf.data.Dataset, handle: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
        return _rows(table, schema, seeds, count, handle)

    integer = tf.TensorSpec([], tf.int64)
    signature = [tf.data.DatasetSpec(integer), integer, integer]
    return tf.function(dataset, input_signature=signature, autograph=False)
