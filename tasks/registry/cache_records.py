"""Reads a dataset's splits and sizes from a task's cache, on machines without the source rows."""

import posixpath
from dataclasses import replace

import seqio
import tensorflow as tf

from ..experiment.specs import MixtureSpec, TaskSpec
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


def sized_by_caches(mixture: MixtureSpec, prefix: str) -> MixtureSpec:
    """A copy of the mixture that takes the sizes of absent datasets from their caches.

    Use it only to compute rates.
    """
    parts = tuple((sized_by_caches(part, prefix), weight) for part, weight in mixture.parts)
    return replace(mixture, tasks=tuple(_sized(t, prefix) for t in mixture.tasks), parts=parts)


def _sized(task: TaskSpec, prefix: str) -> TaskSpec:
    source = task.dataset.source
    record = stand_in_record(source, seqio.TaskRegistry.get(prefix + task.name).cache_dir)
    if record is None:
        return task
    # A cache of `validation` alone must not pass its size off as that of `train`.
    counted = task.dataset.main_split(record.source_splits)
    if counted not in record.splits:
        return task
    sizes = ((counted, record.splits[counted].rows),)
    sized = Source(source.name, source.hub, official_sizes=sizes)
    return replace(task, dataset=replace(task.dataset, source=sized))
