"""What a Beam worker does with a job. Workers share only the files under `--out`."""

import hashlib
import json
import pickle
import shutil
import tempfile
import threading
from dataclasses import asdict, replace
from pathlib import Path

import apache_beam as beam

from ...errors import PromptmixError, StoreError
from ...examples.fingerprints import FORMAT_VERSION
from ...store.shard_job import JobFailure, ShardJob
from ...store.shards import Shard
from ..cache.file_job import CacheFileJob
from ..cache.record import VERSION as CACHE_VERSION
from .remote import RemoteFiles
from .staging import StagedSplit, fetch_vocabulary, stage_shard

JOBS = "jobs.pickle"
FAILURE_SUFFIX = ".failure"
# Raise this when the jobs or their results change in shape.
_JOBS_VERSION = 2
_VERSIONS = (FORMAT_VERSION, CACHE_VERSION, _JOBS_VERSION)
# A runner may use many threads, and a process's cached renderers are not thread-safe.
_RENDERING = threading.Lock()


class RunJob(beam.DoFn):  # type: ignore[misc]
    """Runs the job at a position in the list in `run_folder`, and puts its result beside it."""

    def __init__(self, files: RemoteFiles, run_folder: Path, jobs_digest: str) -> None:
        self._files, self._run_folder, self._jobs_digest = files, run_folder, jobs_digest
        self._launcher_versions = _VERSIONS

    def setup(self) -> None:
        if self._launcher_versions != _VERSIONS:
            raise StoreError("This worker has another version of promptmix. Install the same one.")
        content = self._files.read(self._run_folder / JOBS) or b""
        # Unpickling runs code, so check the digest: write access to --out must not be enough.
        if hashlib.sha256(content).hexdigest() != self._jobs_digest:
            raise StoreError(
                f"{self._files.place(self._run_folder / JOBS)} is missing or changed. "
                "Give --out a location that every worker can reach."
            )
        self._jobs: list[ShardJob | CacheFileJob] = pickle.loads(content)

    def start_bundle(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="promptmix-")

    def finish_bundle(self) -> None:
        self._scratch.cleanup()

    def process(self, position: int) -> None:
        job, scratch = self._jobs[position], Path(self._scratch.name)
        try:
            if isinstance(job, ShardJob):
                result: object = self._make_shards(job, scratch)
            else:
                result = self._write_file(job, scratch)
        except (PromptmixError, OSError) as error:
            # Raising would end the other jobs too, and bury the message in the runner's logs.
            self._files.write(self._run_folder / f"{position}{FAILURE_SUFFIX}", str(error).encode())
            return
        content = json.dumps(result, default=asdict).encode()
        self._files.write(self._run_folder / f"{position}.json", content)

    def _make_shards(self, job: ShardJob, scratch: Path) -> list[Shard | JobFailure]:
        tasks = tuple(
            (
                replace(task, vocabulary=fetch_vocabulary(self._files, task.vocabulary)),
                scratch / folder.name,
            )
            for task, folder in job.tasks
        )
        with _RENDERING:
            results = replace(job, tasks=tasks).run()
        for (_, folder), result in zip(tasks, results, strict=True):
            if isinstance(result, Shard):
                stage_shard(self._files, folder, result)
                (folder / result.file).unlink()
        return results

    def _write_file(self, job: CacheFileJob, scratch: Path) -> object:
        stored, folder = job.stored, scratch / "shards" / job.stored.fingerprint
        # The shards of one split are kept, as its next file reads the same ones.
        if folder.parent.exists() and not folder.exists():
            shutil.rmtree(folder.parent)
        staged = StagedSplit(folder, stored.task, stored.split, stored.shards, files=self._files)
        local = scratch / job.path.name
        written = replace(job, stored=staged, path=local).run()
        self._files.upload(local, job.path)
        local.unlink()
        return written
