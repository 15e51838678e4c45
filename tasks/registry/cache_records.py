"""Reads a dataset's splits and sizes from a task's cache, on machines without the source rows."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress

import seqio
import tensorflow as tf

from ..experiment.rates import count_rows
from ..experiment.specs import TaskSpec
from ..manifest import ManifestError
from ..outputs.record import OWN_FOLDER, RECORD, OutputManifest, TaskRecord
from ..sources import Source


def read_manifest(folder: str) -> OutputManifest | None:
    """The cache's manifest. None if it is missing, damaged or from a later release."""
    with suppress(tf.errors.NotFoundError, ManifestError):
        with tf.io.gfile.GFile(posixpath.join(folder, RECORD), "rb") as file:
            manifest = OutputManifest.parse(file.read())
        return manifest if OWN_FOLDER in manifest.tasks else None
    return None


def stand_in_record(source: Source, folder: str | None) -> TaskRecord | None:
    """The record of the cache in `folder`, if its source rows are not on this machine."""
    if not folder or not (manifest := read_manifest(folder)):
        return None
    record = manifest.tasks[OWN_FOLDER]
    return None if any(map(source.is_on_this_machine, record.splits)) else record


def count_by_caches(prefix: str, tasks: Sequence[TaskSpec], all_rows: bool) -> int:
    """As `count_rows`, but the size of a dataset that is not on this machine is its cache's."""
    dataset = tasks[0].dataset
    for task in tasks:
        folder = seqio.TaskRegistry.get(prefix + task.name).cache_dir
        record = stand_in_record(dataset.source, folder)
        # A cache of `validation` alone must not pass its size off as that of `train`.
        if record and (split := record.splits.get(dataset.main_split(record.source_splits))):
            counts = split.counts
            if all_rows or (counts.examples == counts.rows and not task.score_eval):
                return counts.rows
            if split.kept_rows is not None:
                return split.kept_rows
    return count_rows(tasks, all_rows)
