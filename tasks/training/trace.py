"""The record of which examples each step trained on, and of their losses.

Each start of a run has a folder, named for its first step. That holds a copy of the experiment's
files, so that examples can be made again after the mixture has changed.
"""

import glob
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec
import pyarrow as pa

from ..examples.fingerprints import digest, recipe
from ..examples.lazy import LazySplit
from ..experiment.files import ExperimentFiles, built_in_experiments
from ..experiment.loading import build, load
from ..experiment.specs import Experiment
from ..system.errors import TrainingError, option
from ..vocabulary.spec import PromptFormat

FORMAT_VERSION = 1
TRACE_FOLDER = "trace"
# Arrow's stream format, with a batch for each step. A kill leaves the earlier ones readable.
_STEPS, _SETUP = "steps.arrows", "setup.json"
# `index` is among the task's examples, and `loss` is the sum over the example's `loss_tokens`.
SCHEMA = pa.schema(
    {"task": "string", "row": "int64", "index": "int64", "loss_tokens": "int32", "loss": "float32"}
)


@dataclass(frozen=True)
class Setup:
    """What it takes to make the examples again."""

    # A built-in's name, or the absolute path of the original. Empty for a dict.
    experiment: str
    # The starting model, if its tokens were used.
    model: str
    prompt_format: PromptFormat | None
    input_eos: bool
    lengths: dict[str, int]
    # Each task's `text_fingerprint`.
    tasks: dict[str, str]
    format: int = FORMAT_VERSION

    def load_experiment(self, folder: Path) -> Experiment:
        if not self.experiment:
            raise TrainingError(f"it was a dict. Pass it as {option('experiment')}.")
        if self.experiment in built_in_experiments():
            return load(self.experiment)
        original = Path(self.experiment)
        return build(ExperimentFiles.read(folder / original.name, folder=original.parent))


def text_fingerprint(split: LazySplit) -> str:
    return digest(recipe(split.task, text_only=True), split.data_fingerprint)


@contextmanager
def recording(run: Path, first: int, setup: Setup) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that records the next step. Steps from `first` on are forgotten."""
    for step, folder in _starts(run).items():
        if step >= first:
            shutil.rmtree(folder)
    (folder := run / TRACE_FOLDER / f"{first:06d}").mkdir(parents=True)
    if (original := Path(setup.experiment)).is_absolute():
        for path in original.parent.glob(f"{glob.escape(original.stem)}.*"):
            if path.suffix.lower() in (".csv", ".tsv", ".toml") and path.stem == original.stem:
                shutil.copyfile(path, folder / path.name)
    (folder / _SETUP).write_bytes(msgspec.json.encode(setup))
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(str(folder / _STEPS), SCHEMA, options=options) as writer:
        yield lambda examples: writer.write_batch(pa.record_batch(examples.to_pydict(), SCHEMA))


def read_step(run: Path, step: int) -> tuple[pa.Table, Setup, Path]:
    """The step's examples, and the setup and the folder of the start that it belongs to."""
    starts = _starts(run)
    if first := max((each for each in starts if each <= step), default=0):
        folder = starts[first]
        # A kill may have cut a file short.
        with suppress(OSError, ValueError), pa.ipc.open_stream(folder / _STEPS) as steps:
            setup = msgspec.json.decode((folder / _SETUP).read_bytes(), type=Setup)
            if setup.format > FORMAT_VERSION:
                raise TrainingError(f"A newer promptmix wrote {folder}. Upgrade.")
            for examples in islice(steps, step - first, None):
                return pa.table(examples), setup, folder
    raise TrainingError(
        f"{run} has no record of step {step:,}. Name the folder of a run, and a step that its log "
        "shows. Releases up to 0.3.0 kept no record."
    )


def _starts(run: Path) -> dict[int, Path]:
    folders = (run / TRACE_FOLDER).glob("*")
    return {int(folder.name): folder for folder in folders if folder.name.isdecimal()}
