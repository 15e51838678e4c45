"""A list of jobs as one Beam pipeline."""

import copy
import hashlib
import re
import shlex
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar, get_type_hints

import apache_beam as beam
import msgspec
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from ...system.errors import StoreError, option
from ...system.jobs import Job
from ...system.progress import progress
from ...vocabulary import ModelSpec, VocabularySpec
from ..writer import SCRATCH
from .job_pickles import pickle_jobs
from .remote import RemoteFiles
from .worker import FAILURE_SUFFIX, JOBS, RunJob

_POLL_SECONDS = 10
_READERS = 32
_Result = TypeVar("_Result")


def parse_options(text: str) -> PipelineOptions:
    """Options are separated by spaces, or by commas as `seqio_cache_tasks` takes them."""
    given = option("beam", text)
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise StoreError(f"{given}: {error}. Write it as you would in a shell.") from None
    # A comma within a value, as in --experiments=a,b, stays.
    flags = [flag for word in words for flag in re.split(r",(?=--|$)", word) if flag]
    if flags and not flags[0].startswith("--"):
        raise StoreError(f"{given}: write Beam's options, such as --runner=FlinkRunner.")
    options = PipelineOptions(flags)
    standard = options.view_as(StandardOptions)
    # Beam's own default downloads a program.
    standard.runner = standard.runner or "FnApiRunner"
    return options


class BeamRunner:
    def __init__(self, url: str, options: str, tokens: ModelSpec | VocabularySpec) -> None:
        self.options, self._tokens = parse_options(options), tokens
        FileSystems.set_options(self.options)
        self.files = RemoteFiles(url)

    def run(self, label: str, jobs: Sequence[Job[_Result]]) -> Iterator[tuple[int, _Result]]:
        """Yields each finished job's position and result, then raises if any job failed."""
        if not jobs:
            return
        # The jobs go in a file, since Dataflow limits the size of a pipeline's graph.
        folder = SCRATCH / "runs" / uuid.uuid4().hex
        content = pickle_jobs(jobs, self.files, self._tokens)
        self.files.write(folder / JOBS, content)
        try:
            work = RunJob(self.files, folder, hashlib.sha256(content).hexdigest())
            with self._progress(label, folder, jobs):
                cause = self._run_pipeline(label, work, len(jobs))
            if failed := [n for n in self.files.sizes(folder) if n.endswith(FAILURE_SUFFIX)]:
                cause = (self.files.read(folder / min(failed)) or b"").decode()
            done = self._finished(folder)
            # In parallel, since each small file costs a round trip.
            with ThreadPoolExecutor(_READERS) as pool:
                results = list(pool.map(self.files.read, (folder / f"{n}.json" for n in done)))
        finally:
            self.files.remove_folder(folder)
        # Results are JSON, since unpickling what lies in a bucket could run anyone's code.
        decode = msgspec.json.Decoder(get_type_hints(jobs[0].run)["return"]).decode
        yield from zip(done, (decode(result or b"") for result in results), strict=True)
        if len(done) < len(jobs):
            raise StoreError(
                f"The Beam pipeline finished {len(done):,} of {len(jobs):,} jobs, and the next "
                f"run goes on from those. The cause: {cause}"
            )

    def _run_pipeline(self, label: str, work: RunJob, count: int) -> str:
        """Runs the pipeline, and returns its final state or its error as text."""
        try:
            # A runner modifies its options, to name the job for example, so each gets a copy.
            pipeline = beam.Pipeline(options=copy.deepcopy(self.options))
            positions = pipeline | beam.Create([count]) | beam.FlatMap(_positions)
            # Without the shuffle, a runner would fuse every job into one worker's bundle.
            positions | beam.Reshuffle() | label >> beam.ParDo(work)
            return f"its state is {pipeline.run().wait_until_finish()}."
        # Runners raise all kinds of exceptions, often with a worker's traceback as the message.
        except Exception as error:
            lines = str(error).strip().splitlines() or [repr(error)]
            return next((line for line in reversed(lines) if "Error: " in line), lines[0])

    def _finished(self, folder: Path) -> list[int]:
        names = self.files.sizes(folder)
        return sorted(int(name.removesuffix(".json")) for name in names if name.endswith(".json"))

    @contextmanager
    def _progress(self, label: str, folder: Path, jobs: Sequence[Job[object]]) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            with progress(label, sum(job.weight for job in jobs)) as advance:
                shown = 0
                while not ended.wait(_POLL_SECONDS):
                    with suppress(StoreError):
                        done = sum(jobs[position].weight for position in self._finished(folder))
                        advance(done - shown)
                        shown = done

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


def _positions(count: int) -> Iterator[int]:
    yield from range(count)
