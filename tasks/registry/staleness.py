"""Keeps a task from reading a cache that no longer matches it."""

import functools
import logging
import posixpath
import shlex
from contextlib import suppress
from pathlib import Path, PurePath

import tensorflow as tf

from ..checksums import checksum
from ..errors import PromptmixError, StoreError
from ..experiment.loading import load
from ..experiment.specs import TaskSpec
from ..outputs.cache.record import RECORD, CacheRecord, description_names
from ..vocabulary.spec import PRESETS
from .cache_records import read_record


def check_cache(
    task: TaskSpec, name: str, folder: str, split: str, experiment: str
) -> list[int] | None:
    """Raises `StoreError`, with the command that rebuilds it, if a cache is stale or damaged.

    Args:
        task: The task that is about to be read.
        name: Its name in seqio, with any prefix.
        folder: Its cache, on any file system that TensorFlow reads.
        split: The split to check.
        experiment: The value of `-e` for that command.

    Returns:
        The number of records in each of the split's files, or None if the cache is not ours.
    """
    out = folder.removesuffix(PurePath(folder).name).rstrip("/\\") or "/"
    if not tf.io.gfile.exists(posixpath.join(folder, RECORD)):
        _warn_unchecked(out)
        return None
    record = read_record(folder)
    if problem := _problem(record, task, folder, split):
        command = ["promptmix", "cache", task.name, "-e", experiment, "--out", out]
        if prefix := name.removesuffix(task.name):
            command += ["--prefix", prefix]
        command += _model_flags(task, experiment)
        # `register(vocabulary=...)` may have replaced the one that the command would use.
        if "vocabulary" in problem and not task.model.name and task.vocabulary.name in PRESETS:
            command.insert(0, f"PROMPTMIX_VOCABULARY={task.vocabulary.name}")
        raise StoreError(f"{folder}: the cache {problem}. Rebuild it: {shlex.join(command)}")
    assert record
    files = sorted(record.splits[split].files.items())
    return [file.stats["examples"] for _, file in files if file]


def _model_flags(task: TaskSpec, experiment: str) -> list[str]:
    """`register` may have replaced the model of the experiment's TOML file."""
    name, chosen = task.model.name, task.model.prompt_format
    if name:
        flags = ["--model", str(Path(name).absolute()) if Path(name).is_dir() else name]
        return [*flags, "--prompt-format", chosen] if chosen else flags
    with suppress(PromptmixError):
        if load(experiment).model.name:
            return ["--model", ""]
    return []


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
    for name in description_names(split):
        if not tf.io.gfile.exists(path := posixpath.join(folder, name)):
            return f"file {name} is missing"
        with tf.io.gfile.GFile(path, "rb") as opened:
            if record.checksums.get(name) not in (None, checksum(opened.read())):
                return f"file {name} is damaged"
    return None


@functools.cache
def _warn_unchecked(out: str) -> None:
    logging.getLogger("promptmix").warning(
        "promptmix: %s holds caches that `promptmix cache` did not write. They are read, but "
        "cannot be checked against today's templates, vocabulary and data.",
        out,
    )
