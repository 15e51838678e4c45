"""An endless, shuffled mixture as a single `tf.data` pipeline, in place of one per task.

A seed and a block's number decide its examples, so TensorFlow can save and restore an iterator.
"""

import functools
import logging
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import seqio
import tensorflow as tf

from ..examples.features import AUDIO, SAMPLES, feature_schema
from ..examples.planner import open_splits
from ..mixing.blocks import BlockReader
from ..mixing.failing_rows import try_rows
from ..mixing.member import Member, open_members
from ..mixing.order import MixtureOrder
from ..randomness import derive_key
from .model_checks import check_lengths
from .source import CLIPS_PER_TABLE, LOCK, clip_reader, shard_rows, warn_of_no_example
from .tensors import table_rows, without_autograph
from .trimming import side_limits

# Blocks double in size. Small ones give the first example soon, and large ones read many rows of
# each task at once.
_FIRST_BLOCK = 2**10
_LARGEST_BLOCK = 2**15
# The most bytes of source rows in a block.
_BLOCK_BYTES = 2**25
_logger = logging.getLogger("promptmix")


def endless_dataset(
    rates: Mapping[seqio.Task, float],
    *,
    features: Collection[str],
    lengths: Mapping[str, int],
    split: str,
    shard: seqio.ShardInfo,
    seed: int | None,
) -> tf.data.Dataset:
    """The mixture's examples, with those of `features` that some task has, as in seqio."""
    tasks = {task.source.task: task for task, rate in rates.items() if rate > 0}
    schema = _shared_schema(list(tasks.values() or rates), features)
    for spec in tasks:
        check_lengths(spec, lengths)
    with LOCK:
        members, warnings = open_members(open_splits(list(tasks), split), use_store=True)
        for warning in warnings:
            _logger.warning("promptmix: %s", warning)
        runs = {m: m.examples_of(shard_rows(len(m.lazy.rows), shard)) for m in members}
        for member in members:
            if not runs[member]:
                warn_of_no_example(tasks[member.task].name, split, shard)
                del runs[member]
        if not runs:
            nothing = without_autograph(lambda _: table_rows(schema.empty_table, [], schema))
            return tf.data.Dataset.range(0).flat_map(nothing)
        shares = [rates[tasks[member.task]] for member in runs]
        # Fails here with our own message, not later inside a TensorFlow error.
        try_rows(runs, 1, ("inputs", "targets"))
        truncated = [tasks[member.task].source.truncated for member in runs]
        blocks = _Blocks(runs, shares, truncated, schema, side_limits(lengths), shard.index)

    def rows(drawn: tf.Tensor) -> tf.data.Dataset:
        block = without_autograph(lambda number: table_rows(blocks.table, [drawn, number], schema))
        return tf.data.Dataset.counter().flat_map(block)

    # As after TensorFlow's own shuffle, each further iterator has another order.
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1)
    return seeds.flat_map(without_autograph(rows))


def _shared_schema(tasks: list[seqio.Task], features: Collection[str]) -> pa.Schema:
    types, having = {AUDIO: SAMPLES}, dict[str, list[str]]()
    for task in tasks:
        own = {column.name: column.type for column in feature_schema(task.source.task)}
        types |= own
        # Beside speech, a text task has empty audio.
        for name in {*own, *task.output_features}.intersection(features):
            having.setdefault(name, []).append(task.name)
    for name, names in having.items():
        if lacking := sorted({task.name for task in tasks}.difference(names)):
            raise TypeError(
                f"the tasks of a mixture must have the same features, but {names[0]} has {name!r} "
                f"and {lacking[0]} does not: take it out of passthrough_features"
            )
    return pa.schema({name: types[name] for name in sorted(having)})


class _Blocks:
    """One host's examples as numbered tables, for any seed."""

    def __init__(
        self,
        runs: Mapping[Member, range],
        shares: list[float],
        truncated: list[Counter[str]],
        schema: pa.Schema,
        limits: Mapping[str, int],
        host: int,
    ) -> None:
        self._members, self._runs, self._shares = list(runs), list(runs.values()), shares
        self._limits, self._host = limits, host
        self._truncated = truncated
        self._has_audio = AUDIO in schema.names
        self._columns = ("row", *(name for name in schema.names if name != AUDIO))
        self._clips = [clip_reader(member.lazy) for member in runs]
        # Sized by the source rows, so that a saved iterator resumes the same with or without a
        # store.
        each = np.average([member.lazy.example_bytes for member in runs], weights=shares)
        most = CLIPS_PER_TABLE if any(self._clips) else _LARGEST_BLOCK
        self._largest = max(1, min(most, int(_BLOCK_BYTES / each)))
        self._reader = functools.lru_cache(maxsize=4)(self._new_reader)

    def table(self, seed: int, number: int) -> pa.Table:
        with LOCK:
            block = self._reader(seed).read(block_positions(number, self._largest))
            table = block.table()
            for side in self._limits:
                cut = np.bincount(block.members[table[f"truncated_{side}"].to_numpy()])
                for member in np.flatnonzero(cut):
                    self._truncated[member][side] += int(cut[member])
            if self._has_audio:
                table = table.append_column(AUDIO, self._audio(block.members, table["row"]))
        return table

    def _new_reader(self, seed: int) -> BlockReader:
        key = derive_key("seqio", seed, self._host)
        order = MixtureOrder(self._members, self._shares, key, None, runs=self._runs)
        return BlockReader(order, self._columns, self._limits, offers_skipping=False)

    def _audio(self, members: np.ndarray, rows: pa.ChunkedArray) -> pa.Array:
        """The clips, never perturbed. The stream perturbs clips, but a seqio cache cannot."""
        readers = (self._clips[member] for member in members)
        clips = zip(readers, rows.to_pylist(), strict=True)
        return pa.array([read(row) if read else [] for read, row in clips], SAMPLES)


def block_positions(number: int, largest: int) -> range:
    """Blocks double in size until they reach `largest`."""
    start, size = 0, min(_FIRST_BLOCK, largest)
    while number and size < largest:
        number, start, size = number - 1, start + size, min(2 * size, largest)
    return range(start + number * size, start + (number + 1) * size)
