"""What a cache's manifest tells: whether it is current, and its dataset's splits and sizes."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath

import seqio
import tensorflow as tf

from ..examples.fingerprints import recipe
from ..experiment.loading import load
from ..experiment.specs import Experiment, TaskSpec
from ..outputs.record import OWN_FOLDER, RECORD, OutputManifest, TaskRecord, description_names
from ..shares.rates import count_rows
from ..sources import Source
from ..system import log
from ..system.checksums import checksum
from ..system.errors import PromptmixError, StoreError
from ..system.manifest import ManifestError
from ..vocabulary.spec import PRESETS


def check_cache(
    task: TaskSpec, name: str, folder: str, split: str, experiment: Experiment
) -> list[int] | None:
    """Raises `StoreError`, with the command that rebuilds it, if a cache is stale or damaged.

    `name` is the task's name in seqio. Returns the number of records in each of the split's files,
    or None if the cache is not ours.
    """
    out = folder.removesuffix(PurePath(folder).name).rstrip("/\\") or "/"
    if not tf.io.gfile.exists(posixpath.join(folder, RECORD)):
        log.warn_once(
            f"{out} holds caches that `promptmix cache` did not write. They are read, but cannot "
            "be checked against today's templates, vocabulary and data."
        )
        return None
    manifest = _read_manifest(folder)
    if problem := _problem(manifest, task, folder, split):
        options = {"out": out, **_model_options(task, experiment)}
        if prefix := name.removesuffix(task.name):
            options["prefix"] = prefix
        command = experiment.command("cache", task.name, **options)
        # `register(vocabulary=...)` may have replaced the one that the command would use.
        is_preset = not task.model.name and task.vocabulary.name in PRESETS
        if "vocabulary" in problem and is_preset and experiment.argument:
            command = f"PROMPTMIX_VOCABULARY={task.vocabulary.name} {command}"
        raise StoreError(f"{folder}: the cache {problem}. Rebuild it: {command}")
    assert manifest
    files = sorted(manifest.tasks[OWN_FOLDER].splits[split].files.items())
    return [stats["examples"] for name, stats in files if name not in description_names(split)]


def stand_in_record(source: Source, folder: str | None) -> TaskRecord | None:
    """The record of the cache in `folder`, if its source rows are not on this machine."""
    if not folder or not (manifest := _read_manifest(folder)):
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


def _read_manifest(folder: str) -> OutputManifest | None:
    """The cache's manifest. None if it is missing, damaged or from a later release."""
    with suppress(tf.errors.NotFoundError, ManifestError):
        with tf.io.gfile.GFile(posixpath.join(folder, RECORD), "rb") as file:
            manifest = OutputManifest.parse(file.read())
        return manifest if OWN_FOLDER in manifest.tasks else None
    return None


def _model_options(task: TaskSpec, experiment: Experiment) -> dict[str, str]:
    """`register` may have replaced the model of the experiment's TOML file."""
    name, chosen = task.model.name, task.model.prompt_format
    if name:
        model = {"model": str(Path(name).absolute()) if Path(name).is_dir() else name}
        return model | {"prompt_format": chosen} if chosen else model
    with suppress(PromptmixError):
        if experiment.argument and load(experiment.argument).model.name:
            return {"model": ""}
    return {}


def _problem(
    manifest: OutputManifest | None, task: TaskSpec, folder: str, split: str
) -> str | None:
    if manifest is None:
        return f"has a {RECORD} that is damaged or from another version of promptmix"
    if split not in (splits := manifest.tasks[OWN_FOLDER].splits):
        return f"has no split {split!r}, only {', '.join(splits)}"
    if changes := splits[split].provenance.changes(task, split, recipe):
        return f"of split {split!r} is stale, as the {' and the '.join(changes)} changed"
    for name in splits[split].files:
        entry, path = manifest.files.get(name), posixpath.join(folder, name)
        if not entry or not tf.io.gfile.exists(path):
            return f"file {name} is missing"
        # TensorFlow checks the records as it reads them.
        if name in description_names(split):
            with tf.io.gfile.GFile(path, "rb") as file:
                if entry.checksum not in (None, checksum(file.read())):
                    return f"file {name} is damaged"
        elif tf.io.gfile.stat(path).length != entry.size:
            return f"file {name} is missing or cut short"
    return None
