"""Keeps a task from reading a cache that no longer matches it."""

import functools
import logging
import posixpath
import shlex
from pathlib import PurePath

import tensorflow as tf

from ..errors import StoreError
from ..experiment.specs import TaskSpec
from ..store.cache.record import RECORD, CacheRecord


def check_cache(task: TaskSpec, name: str, folder: str, split: str) -> None:
    """`name` is the task's name in seqio, and `folder` its cache on any of TensorFlow's systems."""
    out = folder.removesuffix(PurePath(folder).name).rstrip("/\\") or "/"
    path = posixpath.join(folder, RECORD)
    if not tf.io.gfile.exists(path):
        _warn_unchecked(out)
        return
    with tf.io.gfile.GFile(path, "rb") as file:
        record = CacheRecord.parse(file.read())
    if problem := _problem(record, task, folder, split):
        command = ["promptmix", "cache", task.name, "--out", out]
        if prefix := name.removesuffix(task.name):
            command += ["--prefix", prefix]
        raise StoreError(
            f"{folder}: the cache {problem}. Rebuild it, with your experiment after -e: "
            f"{shlex.join(command)} -e EXPERIMENT"
        )


def _problem(record: CacheRecord | None, task: TaskSpec, folder: str, split: str) -> str | None:
    if record is None:
        return f"has a {RECORD} that is damaged or from another version of promptmix"
    if split not in record.splits:
        return f"has no split {split!r}, only {', '.join(record.splits)}"
    cached = record.splits[split]
    if changes := record.provenance.changes(task, split, cached.rows_fingerprint):
        return f"of split {split!r} is stale, as the {' and the '.join(changes)} changed"
    for name, file in cached.files.items():
        path = posixpath.join(folder, name)
        if not file or not tf.io.gfile.exists(path) or tf.io.gfile.stat(path).length != file.size:
            return f"file {name} is missing or cut short"
    return None


@functools.cache
def _warn_unchecked(out: str) -> None:
    logging.getLogger("promptmix").warning(
        "promptmix: %s holds caches that `promptmix cache` did not write. They are read, but "
        "cannot be checked against today's templates, vocabulary and data.",
        out,
    )
