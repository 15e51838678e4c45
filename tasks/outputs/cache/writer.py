"""Brings each task's folder up to date: plan, run the files' jobs, finish."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from ...checksums import checksum
from ...examples.features import feature_schema
from ...experiment.rates import size_to_record
from ...experiment.specs import TaskSpec
from ...jobs import Runner
from ...overwriting import OverwriteGuard
from ...store.prepare import Outcome, Prepared
from ..checking import Check, describe, is_bad, run_checks
from ..folder import writing_in
from ..provenance import Provenance
from .destination import Destination, LocalFiles
from .file_job import CacheFileJob, file_jobs
from .record import (
    CACHE_FILES,
    COMPLETED,
    RECORD,
    TASK_LIST,
    TFRECORDS,
    CachedFile,
    CachedSplit,
    CacheRecord,
    description_names,
    json_text,
    merge_stats,
)
from .verifying import file_check

# The release whose layout these files have. seqio reads dtypes by it.
_SEQIO_VERSION = "0.0.20"
_DTYPES = {
    pa.bool_(): "bool",
    pa.int32(): "int32",
    pa.int64(): "int64",
    pa.float32(): "float32",
    pa.string(): "string",
}


@dataclass
class TaskCache:
    """The planned state of one task's folder, and the jobs that it still needs."""

    task: TaskSpec
    destination: Destination
    folder: Path
    record: CacheRecord
    # Whether one of the splits asked for could not be prepared.
    failed: bool
    # The sizes of the files that were there at the start.
    sizes: dict[str, int]
    # Every job of the requested splits, finished or not.
    planned: list[tuple[str, CacheFileJob]] = field(default_factory=list)
    # The splits of which a file was damaged or missing.
    mended: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    @property
    def jobs(self) -> list[tuple[str, CacheFileJob]]:
        splits = self.record.splits
        return [(name, job) for name, job in self.planned if not splits[name].files[job.path.name]]


def write_caches(outcome: Outcome, out: Path, runner: Runner, prefix: str = "") -> Outcome:
    """Caches what `outcome` has prepared. In the result, `reused` refers to the cache."""
    with writing_in(out):
        return update_caches(outcome, out, runner, prefix, LocalFiles())


def update_caches(
    outcome: Outcome, out: Path, runner: Runner, prefix: str, destination: Destination
) -> Outcome:
    caches = plan_caches(outcome, out, prefix, destination)
    for cache in caches:
        start_cache(cache)
        finish_cache(cache)
    _list_tasks(caches, out, destination)
    work = [(cache, split, job) for cache in caches for split, job in cache.jobs]
    work.sort(key=lambda item: -item[2].weight)
    for position, (written, its_checksum) in runner.run("Caching", [job for _, _, job in work]):
        cache, split, job = work[position]
        cache.record.splits[split].files[job.path.name] = written
        cache.record.checksums[job.path.name] = its_checksum
        finish_cache(cache)

    built = {(cache.task.name, split) for cache, split, _ in work}
    built |= {(cache.task.name, split) for cache in caches for split in cache.mended}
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
    """Works out what each task's folder needs, without writing anything."""
    by_task: dict[str, list[Prepared]] = defaultdict(list)
    for prepared in outcome.prepared:
        by_task[prepared.task.name].append(prepared)
    failed = {failure.task.name for failure in outcome.failures}
    caches = [
        _plan(splits, destination, out / (prefix + name), name in failed)
        for name, splits in by_task.items()
    ]
    checks = [(cache, *each) for cache in caches for each in _checks(cache)]
    verdicts = run_checks([check for *_, check in checks])
    for (cache, split, file, _), verdict in zip(checks, verdicts, strict=True):
        if is_bad(verdict):
            _invalidate(cache, split, file, describe(verdict))
    for cache in caches:
        _warn_of_removed_splits(cache)
    return caches


def start_cache(cache: TaskCache) -> None:
    """Removes the files that the record does not list, and COMPLETED if any work remains."""
    destination, folder, descriptions = cache.destination, cache.folder, _descriptions(cache)
    kept = {name for split in cache.record.splits.values() for name in _finished(split)}
    kept |= {
        name
        for name, text in descriptions.items()
        if destination.read(folder / name) == text.encode()
    }
    present = destination.sizes(folder)
    strays = {name for glob in CACHE_FILES for name in fnmatch.filter(present, glob)} - kept
    if COMPLETED in present and (
        cache.jobs or cache.failed or strays or descriptions.keys() - kept
    ):
        destination.remove(folder / COMPLETED)
    destination.remove(*(folder / name for name in strays))


def finish_cache(cache: TaskCache) -> None:
    """Records the files finished so far. After the last come info, stats and then COMPLETED."""
    record, descriptions = cache.record, _descriptions(cache)
    finished = {name for split in record.splits.values() for name in _finished(split)}
    checksums = {name: value for name, value in record.checksums.items() if name in finished}
    checksums |= {name: checksum(text.encode()) for name, text in descriptions.items()}
    _update(cache, RECORD, replace(record, checksums=checksums).text())
    if all(all(split.files.values()) for split in record.splits.values()):
        for name, text in descriptions.items():
            _update(cache, name, text)
        if not cache.failed:
            _update(cache, COMPLETED, "")


def _list_tasks(caches: list[TaskCache], out: Path, destination: Destination) -> None:
    listed = destination.sizes(out / TASK_LIST)
    for cache in caches:
        if cache.folder.name not in listed:
            destination.write(out / TASK_LIST / cache.folder.name, b"")


def _update(cache: TaskCache, name: str, text: str) -> None:
    if cache.destination.read(cache.folder / name) != text.encode():
        cache.destination.write(cache.folder / name, text.encode())


def _plan(
    splits: list[Prepared], destination: Destination, folder: Path, failed: bool
) -> TaskCache:
    task = splits[0].task
    old = CacheRecord.parse(destination.read(folder / RECORD) or b"")
    found, checksums = (dict(old.splits), old.checksums) if old else ({}, {})
    record = CacheRecord(Provenance.of(task), task.dataset.source.splits(), {}, checksums)
    cache = TaskCache(task, destination, folder, record, failed, destination.sizes(folder))
    _refuse_foreign_files(cache, old)
    if not old and RECORD in cache.sizes:
        cache.warnings.append(
            f"{destination.place(folder / RECORD)} is damaged or from another version, "
            "so the task is cached again."
        )

    for prepared in splits:
        fingerprint, before = prepared.stored.fingerprint, found.pop(prepared.split, None)
        done = before.files if before and before.fingerprint == fingerprint else {}
        jobs = file_jobs(prepared, folder)
        files = {job.path.name: done.get(job.path.name) for job in jobs}
        cache.record.splits[prepared.split] = CachedSplit(
            prepared.stored.counts.rows,
            prepared.rows_fingerprint,
            fingerprint,
            files,
            size_to_record(task, prepared.split),
        )
        cache.planned += [(prepared.split, job) for job in jobs]

    for name, split in found.items():
        whole = all(split.files.values())
        if old and whole and old.provenance.is_current(task, name, split.rows_fingerprint):
            cache.record.splits[name] = split
    return cache


def _refuse_foreign_files(cache: TaskCache, old: CacheRecord | None) -> None:
    """seqio's own caches have files of the same names as ours."""
    folder, guard = cache.folder, OverwriteGuard()
    globs = (TFRECORDS, "info.*.json", "stats.*.json", COMPLETED, RECORD)
    present = {name for glob in globs for name in fnmatch.filter(cache.sizes, glob)}
    ours: set[str] = set()
    if old:
        ours = {RECORD, COMPLETED}
        for name, split in old.splits.items():
            ours |= {*split.files, *description_names(name)}
    elif RECORD in present and folder.name in cache.destination.sizes(folder.parent / TASK_LIST):
        ours = present  # Our record is damaged.
    if foreign := present - ours:
        place = cache.destination.place(folder / min(foreign))
        raise guard.refusal(place, "is not a file that this command wrote")
    if isinstance(cache.destination, LocalFiles):
        for path in folder.glob("*"):
            if any(map(path.match, globs)):
                guard.check(path, is_ours=True)


def _checks(cache: TaskCache) -> Iterator[tuple[str, str, Check]]:
    """Yields (split, file name, check) for each file that would be kept."""
    for name, split in cache.record.splits.items():
        kept: dict[str, int | None] = {file: f.size for file, f in _finished(split).items()}
        # An unfinished task may not have its info and stats files yet.
        if all(split.files.values()) and COMPLETED in cache.sizes:
            kept |= dict.fromkeys(description_names(name))
        for file, size in kept.items():
            path, expected = cache.folder / file, cache.record.checksums.get(file)
            check = file_check(
                cache.task.name, cache.destination, path, cache.sizes, size, expected
            )
            yield name, file, check


def _invalidate(cache: TaskCache, split: str, file: str, problem: str) -> None:
    """Marks a bad file to be rewritten. If that needs a split not asked for, drops the split."""
    splits, is_records = cache.record.splits, file not in description_names(split)
    if split not in splits or (is_records and split not in dict(cache.planned)):
        splits.pop(split, None)
        cache.warnings.append(f"{problem}.")
        return
    if is_records:
        splits[split].files[file] = None
    cache.mended.add(split)
    cache.warnings.append(f"{problem}, so it is written again.")


def _warn_of_removed_splits(cache: TaskCache) -> None:
    names = {
        *fnmatch.filter(cache.sizes, TFRECORDS),
        *fnmatch.filter(cache.record.checksums, TFRECORDS),
    }
    before = {name.partition(".tfrecord-")[0] for name in names}
    cache.warnings += [
        f"{cache.destination.place(cache.folder)}: removed the split {name}, which was not known "
        f"to be whole and current. Cache it again with --split {name}."
        for name in sorted(before - cache.record.splits.keys())
    ]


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
            texts |= zip(description_names(name), map(json_text, (info, stats)), strict=True)
    return texts


def _feature(kind: pa.DataType) -> dict[str, object]:
    if pa.types.is_nested(kind):
        return {"dtype": _DTYPES[kind.value_type], "shape": [None]}
    return {"dtype": _DTYPES[kind], "shape": []}
