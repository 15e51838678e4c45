"""Brings each task's folder up to date: plan, run the files' jobs, finish."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from ...experiment.specs import TaskSpec
from ...files import PARTIAL_SUFFIX
from ..features import feature_schema
from ..output_folder import content_of, has_size, update_text, writing_in
from ..prepare import Outcome, Prepared
from ..provenance import Provenance
from ..workers import Runner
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
    folder: Path
    record: CacheRecord
    # Whether one of the splits asked for could not be prepared.
    failed: bool
    jobs: list[tuple[str, CacheFileJob]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def write_caches(outcome: Outcome, out: Path, runner: Runner, prefix: str = "") -> Outcome:
    """Caches what `outcome` has prepared. In the result, `reused` speaks of the cache."""
    with writing_in(out):
        caches = plan_caches(outcome, out, prefix)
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
    return Outcome(
        [
            replace(item, reused=(item.task.name, item.split) not in built)
            for item in outcome.prepared
        ],
        outcome.failures,
        outcome.warnings + [warning for cache in caches for warning in cache.warnings],
    )


def plan_caches(outcome: Outcome, out: Path, prefix: str = "") -> list[TaskCache]:
    """Changes nothing."""
    by_task: dict[str, list[Prepared]] = defaultdict(list)
    for prepared in outcome.prepared:
        by_task[prepared.task.name].append(prepared)
    failed = {failure.task.name for failure in outcome.failures}
    return [
        _plan(splits, out / (prefix + name), name in failed) for name, splits in by_task.items()
    ]


def start_cache(cache: TaskCache) -> None:
    """Unless the folder is as planned, unmarks it and removes all that its record disowns."""
    folder, descriptions = cache.folder, _descriptions(cache)
    kept = {name for split in cache.record.splits.values() for name in _finished(split)}
    kept |= {
        name for name, text in descriptions.items() if content_of(folder / name) == text.encode()
    }
    strays = {path for glob in _CACHE_FILES for path in folder.glob(glob) if path.name not in kept}
    if cache.jobs or cache.failed or strays or descriptions.keys() - kept:
        (folder / COMPLETED).unlink(missing_ok=True)
    for path in strays:
        path.unlink()


def finish_cache(cache: TaskCache) -> None:
    """Records the files finished so far. After the last come info, stats and then COMPLETED."""
    update_text(cache.folder / RECORD, cache.record.text())
    if all(all(split.files.values()) for split in cache.record.splits.values()):
        for name, text in _descriptions(cache).items():
            update_text(cache.folder / name, text)
        if not cache.failed:
            update_text(cache.folder / COMPLETED, "")


def _plan(splits: list[Prepared], folder: Path, failed: bool) -> TaskCache:
    task = splits[0].task
    cache = TaskCache(task, folder, CacheRecord(Provenance.of(task), {}), failed)
    old = CacheRecord.parse(content_of(folder / RECORD) or b"")
    found = {name: _on_disk(split, folder) for name, split in (old.splits if old else {}).items()}

    for prepared in splits:
        fingerprint, before = prepared.stored.fingerprint, found.pop(prepared.split, None)
        done = before.files if before and before.fingerprint == fingerprint else {}
        jobs = file_jobs(prepared, folder)
        files = {job.path.name: done.get(job.path.name) for job in jobs}
        cache.record.splits[prepared.split] = CachedSplit(
            prepared.rows_fingerprint, fingerprint, files
        )
        cache.jobs += [(prepared.split, job) for job in jobs if not files[job.path.name]]

    for name, split in found.items():
        whole = all(split.files.values())
        if old and whole and old.provenance.is_current(task, name, split.rows_fingerprint):
            cache.record.splits[name] = split
    present = {path.name.partition(".tfrecord-")[0] for path in folder.glob(_CACHE_FILES[0])}
    cache.warnings = [
        f"{folder}: removed the split {name}, which was not known to be whole and current. "
        f"Cache it again with --split {name}."
        for name in sorted(present - cache.record.splits.keys())
    ]
    return cache


def _on_disk(split: CachedSplit, folder: Path) -> CachedSplit:
    """With the files that are gone or cut short marked as not finished."""
    whole = {name: f for name, f in _finished(split).items() if has_size(folder / name, f.size)}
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
