"""Brings each task's folder up to date: plan, run the files' jobs, finish."""

import fnmatch
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from ...examples.features import feature_schema
from ...experiment.specs import TaskSpec
from ...files import PARTIAL_SUFFIX
from ...jobs import Runner
from ...store.prepare import Outcome, Prepared
from ..folder import writing_in
from ..provenance import Provenance
from .destination import Destination, LocalFiles
from .file_job import CacheFileJob, file_jobs
from .record import RECORD, CachedFile, CachedSplit, CacheRecord, json_text, merge_stats

COMPLETED = "COMPLETED"
# The release whose layout these files have. seqio reads dtypes by it.
_SEQIO_VERSION = "0.0.20"
_CACHE_FILES = ("*.tfrecord-*-of-*", "info.*.json", "stats.*.json", f".*{PARTIAL_SUFFIX}")
_DTYPES = {
    pa.bool_(): "bool",
    pa.int32(): "int32",
    pa.int64(): "int64",
    pa.float32(): "float32",
    pa.string(): "string",
}


@dataclass
class TaskCache:
    """One task's folder as it is to be, and the jobs that it still needs."""

    task: TaskSpec
    destination: Destination
    folder: Path
    record: CacheRecord
    # Whether one of the splits asked for could not be prepared.
    failed: bool
    jobs: list[tuple[str, CacheFileJob]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def write_caches(outcome: Outcome, out: Path, runner: Runner, prefix: str = "") -> Outcome:
    """Caches what `outcome` has prepared. In the result, `reused` speaks of the cache."""
    with writing_in(out):
        return update_caches(outcome, out, runner, prefix, LocalFiles())


def update_caches(
    outcome: Outcome, out: Path, runner: Runner, prefix: str, destination: Destination
) -> Outcome:
    caches = plan_caches(outcome, out, prefix, destination)
    for cache in caches:
        start_cache(cache)
        finish_cache(cache)
    work = [(cache, split, job) for cache in caches for split, job in cache.jobs]
    work.sort(key=lambda item: -item[2].weight)
    for position, written in runner.run("Caching", [job for _, _, job in work]):
        cache, split, job = work[position]
        cache.record.splits[split].files[job.path.name] = written
        finish_cache(cache)

    built = {(cache.task.name, split) for cache, split, _ in work}
    return replace(
        outcome,
        prepared=[
            replace(item, reused=(item.task.name, item.split) not in built)
            for item in outcome.prepared
        ],
        warnings=outcome.warnings + [warning for cache in caches for warning in cache.warnings],
    )


def plan_caches(
    outcome: Outcome, out: Path, prefix: str, destination: Destination
) -> list[TaskCache]:
    """Changes nothing."""
    by_task: dict[str, list[Prepared]] = defaultdict(list)
    for prepared in outcome.prepared:
        by_task[prepared.task.name].append(prepared)
    failed = {failure.task.name for failure in outcome.failures}
    return [
        _plan(splits, destination, out / (prefix + name), name in failed)
        for name, splits in by_task.items()
    ]


def start_cache(cache: TaskCache) -> None:
    """Unless the folder is as planned, unmarks it and removes all that its record disowns."""
    destination, folder, descriptions = cache.destination, cache.folder, _descriptions(cache)
    kept = {name for split in cache.record.splits.values() for name in _finished(split)}
    kept |= {
        name
        for name, text in descriptions.items()
        if destination.read(folder / name) == text.encode()
    }
    present = destination.sizes(folder)
    strays = {name for glob in _CACHE_FILES for name in fnmatch.filter(present, glob)} - kept
    if COMPLETED in present and (
        cache.jobs or cache.failed or strays or descriptions.keys() - kept
    ):
        destination.remove(folder / COMPLETED)
    destination.remove(*(folder / name for name in strays))


def finish_cache(cache: TaskCache) -> None:
    """Records the files finished so far. After the last come info, stats and then COMPLETED."""
    _update(cache, RECORD, cache.record.text())
    if all(all(split.files.values()) for split in cache.record.splits.values()):
        for name, text in _descriptions(cache).items():
            _update(cache, name, text)
        if not cache.failed:
            _update(cache, COMPLETED, "")


def _update(cache: TaskCache, name: str, text: str) -> None:
    if cache.destination.read(cache.folder / name) != text.encode():
        cache.destination.write(cache.folder / name, text.encode())


def _plan(
    splits: list[Prepared], destination: Destination, folder: Path, failed: bool
) -> TaskCache:
    task = splits[0].task
    record = CacheRecord(Provenance.of(task), task.dataset.source.splits(), {})
    cache = TaskCache(task, destination, folder, record, failed)
    old = CacheRecord.parse(destination.read(folder / RECORD) or b"")
    sizes = destination.sizes(folder)
    found = {name: _on_disk(split, sizes) for name, split in (old.splits if old else {}).items()}

    for prepared in splits:
        fingerprint, before = prepared.stored.fingerprint, found.pop(prepared.split, None)
        done = before.files if before and before.fingerprint == fingerprint else {}
        jobs = file_jobs(prepared, folder)
        files = {job.path.name: done.get(job.path.name) for job in jobs}
        cache.record.splits[prepared.split] = CachedSplit(
            prepared.stored.counts.rows, prepared.rows_fingerprint, fingerprint, files
        )
        cache.jobs += [(prepared.split, job) for job in jobs if not files[job.path.name]]

    for name, split in found.items():
        whole = all(split.files.values())
        if old and whole and old.provenance.is_current(task, name, split.rows_fingerprint):
            cache.record.splits[name] = split
    present = {name.partition(".tfrecord-")[0] for name in fnmatch.filter(sizes, _CACHE_FILES[0])}
    cache.warnings = [
        f"{destination.place(folder)}: removed the split {name}, which was not known to be whole "
        f"and current. Cache it again with --split {name}."
        for name in sorted(present - cache.record.splits.keys())
    ]
    return cache


def _on_disk(split: CachedSplit, sizes: dict[str, int]) -> CachedSplit:
    """With the files that are gone or cut short marked as not finished."""
    whole = {name: f for name, f in _finished(split).items() if sizes.get(name) == f.size}
    return replace(split, files=dict.fromkeys(split.files) | whole)


def _finished(split: CachedSplit) -> dict[str, CachedFile]:
    return {name: file for name, file in split.files.items() if file}


def _descriptions(cache: TaskCache) -> dict[str, str]:
    """seqio's info and stats files, by name, for the splits that are whole."""
    features = {column.name: _feature(column.type) for column in feature_schema(cache.task)}
    texts: dict[str, str] = {}
    for name, split in cache.record.splits.items():
        if all(split.files.values()):
            info = {
                "features": features,
                "num_shards": len(split.files),
                "seqio_version": _SEQIO_VERSION,
            }
            stats = merge_stats(file.stats for file in _finished(split).values())
            texts |= {f"info.{name}.json": json_text(info), f"stats.{name}.json": json_text(stats)}
    return texts


def _feature(kind: pa.DataType) -> dict[str, object]:
    if pa.types.is_nested(kind):
        return {"dtype": _DTYPES[kind.value_type], "shape": [None]}
    return {"dtype": _DTYPES[kind], "shape": []}
