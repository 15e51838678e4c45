"""Reads a dataset's splits and sizes from a task's cache, on machines without the source rows."""

import posixpath
from collections.abc import Sequence

import seqio
import tensorflow as tf

from ..experiment.rates import count_rows
from ..experiment.specs import TaskSpec
from ..outputs.cache.record import RECORD, CacheRecord
from ..sources import Source


def read_record(folder: str) -> CacheRecord | None:
    """The cache's record. None if it is missing, damaged or in another version's format."""
    path = posixpath.join(folder, RECORD)
    if not tf.io.gfile.exists(path):
        return None
    with tf.io.gfile.GFile(path, "rb") as file:
        return CacheRecord.parse(file.read())


def stand_in_record(source: Source, folder: str | None) -> CacheRecord | None:
    """The record of the cache in `folder`, if its source rows are not on this machine."""
    record = read_record(folder) if folder else None
    return None if not record or any(map(source.is_on_this_machine, record.splits)) else record


def count_by_caches(prefix: str, tasks: Sequence[TaskSpec], all_rows: bool) -> int:
    """As `count_rows`, but the size of a dataset that is not on this machine is its cache's."""
    dataset = tasks[0].dataset
    for task in tasks:
        folder = seqio.TaskRegistry.get(prefix + task.name).cache_dir
        record = stand_in_record(dataset.source, folder)
        # A cache of `validation` alone must not pass its size off as that of `train`.
        if record and (split := record.splits.get(dataset.main_split(record.source_splits))):
            made = sum(file.stats["examples"] for file in split.files.values() if file)
            if all_rows or (made == split.rows and not task.score_eval):
                return split.rows
            if split.kept_rows is not None:
                return split.kept_rows
    return count_rows(tasks, all_rows)
