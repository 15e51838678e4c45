"""`cache` on Beam: plans and finishes locally, and runs a pipeline for each kind of job."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from apache_beam.io.filesystems import FileSystems

from ...errors import StoreError
from ...experiment.specs import TaskSpec, refuse_speech
from ...store.prepare import Outcome, prepare
from ...store.shard_job import JobFailure, ShardJob
from ...store.shards import Shard, shard_name
from ..cache.record import CachedFile
from ..cache.writer import update_caches
from ..folder import local_folder, writing_in
from .pipeline import Launcher, parse_options
from .remote import RemoteFiles
from .staging import stage_vocabulary, staged_shards


def cache_with_beam(
    tasks: Sequence[TaskSpec], split: str | None, out: str, prefix: str, beam_options: str
) -> Outcome:
    refuse_speech(tasks, "`promptmix cache` on Beam", "Cache it without Beam")
    if model := next((task.model.name for task in tasks if task.model.name), None):
        raise StoreError(
            f"`promptmix cache` on Beam cannot send the tokenizer of {model} to its workers. "
            "Cache without Beam, or add --model '' for the experiment's vocabulary."
        )
    options = parse_options(beam_options)
    FileSystems.set_options(options)
    folder = None if "://" in out else local_folder(out)
    files = _remote_files(str(folder or out))
    launcher = Launcher(files, options)
    with writing_in(folder) if folder else nullcontext(), tempfile.TemporaryDirectory() as empty:
        # Shards stay remote. Planning against an empty store gives a job for every shard.
        outcome = prepare(tasks, split, _ShardRunner(launcher), Path(empty))
        return update_caches(outcome, Path(), _FileRunner(launcher), prefix, files)


def _remote_files(url: str) -> RemoteFiles:
    if set(url) & set("*?["):
        raise StoreError(f"--out {url}: Beam reads *, ? and [ as patterns. Choose another name.")
    try:
        FileSystems.get_filesystem(url)
    except ValueError:
        raise StoreError(
            f"--out {url}: Beam has no file system for it. Correct the scheme, or install what "
            "it needs: apache-beam[gcp], [aws], [azure] or [hadoop]."
        ) from None
    return RemoteFiles(url)


@dataclass(frozen=True)
class _ShardRunner:
    """Reuses shards that are already staged, and runs a pipeline for the rest."""

    launcher: Launcher

    def run(self, label: str, jobs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        files = self.launcher.files
        staged = functools.cache(functools.partial(staged_shards, files))
        vocabulary = functools.cache(functools.partial(stage_vocabulary, files))
        # One object for each task, which pickle then writes once for all its jobs.
        portable = functools.cache(lambda t: replace(t, vocabulary=vocabulary(t.vocabulary)))

        def found(job: ShardJob, folder: Path) -> Shard | None:
            return staged(folder.name).get(shard_name(job.rows))

        lacking = [
            replace(job, tasks=tasks)
            for job in jobs
            if (tasks := tuple((portable(t), f) for t, f in job.tasks if not found(job, f)))
        ]
        made: dict[tuple[range, Path], Shard | JobFailure] = {}
        for position, results in self.launcher.run(label, lacking):
            job = lacking[position]
            for (_, folder), item in zip(job.tasks, results, strict=True):
                made[job.rows, folder] = _shard_result(item)
        for position, job in enumerate(jobs):
            yield position, [found(job, f) or made[job.rows, f] for _, f in job.tasks]


def _shard_result(item: dict[str, Any]) -> Shard | JobFailure:
    return JobFailure(**item) if "message" in item else Shard.from_json(item)


@dataclass(frozen=True)
class _FileRunner:
    launcher: Launcher

    def run(self, label: str, jobs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        for position, (written, checksum) in self.launcher.run(label, jobs):
            yield position, (CachedFile(**written), checksum)
