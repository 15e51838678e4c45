"""What a Beam worker does with a job. Workers share only the files under `out`."""

import hashlib
import pickle
import shutil
import tempfile
import threading
from contextlib import nullcontext
from pathlib import Path

import apache_beam as beam
import msgspec

from ...examples.fingerprints import FORMAT_VERSION
from ...store.filling import ShardJob
from ...system.errors import PromptmixError, StoreError
from ...system.manifest import VERSIONS
from ..encoder import FileJob
from .remote import RemoteFiles

JOBS = "jobs.pickle"
FAILURE_SUFFIX = ".failure"
# Raise this when the jobs or their results change in shape.
_JOBS_VERSION = 4
_VERSIONS = (FORMAT_VERSION, VERSIONS, _JOBS_VERSION)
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
        # Unpickling runs code, so check the digest: write access to `out` must not be enough.
        if hashlib.sha256(content).hexdigest() != self._jobs_digest:
            raise StoreError(
                f"{self._files.place(self._run_folder / JOBS)} is missing or changed. "
                "Write to a location that every worker can reach."
            )
        self._jobs: list[ShardJob | FileJob] = pickle.loads(content)

    def start_bundle(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="promptmix-")

    def finish_bundle(self) -> None:
        self._scratch.cleanup()

    def process(self, position: int) -> None:
        try:
            result = self._run(self._jobs[position], Path(self._scratch.name, "out"))
        except (PromptmixError, OSError) as error:
            # Raising would end the other jobs too, and bury the message in the runner's logs.
            self._files.write(self._run_folder / f"{position}{FAILURE_SUFFIX}", str(error).encode())
        else:
            self._files.write(self._run_folder / f"{position}.json", msgspec.json.encode(result))

    def _run(self, job: ShardJob | FileJob, root: Path) -> object:
        """Runs the job on copies under `root`, and uploads what it wrote."""
        if isinstance(job, ShardJob):
            shutil.rmtree(root, ignore_errors=True)
            with _RENDERING:
                result: object = job.run(root)
            # A shard sorts before its receipt, which must not be there without it.
            written = sorted([*root.rglob("*.arrow"), *root.rglob("*.json")])
        else:
            # What the last job read is kept only for another file of the same split.
            if not all((root / path).exists() for path in job.stored.paths):
                shutil.rmtree(root, ignore_errors=True)
                for path in job.stored.paths:
                    self._files.download(path, root / path)
            # It renders a conversation's earlier examples.
            with _RENDERING if job.task.prompt.shape else nullcontext():
                result, written = job.run(root), [root / job.path]
        for path in written:
            self._files.upload(path, path.relative_to(root))
            path.unlink()
        return result
