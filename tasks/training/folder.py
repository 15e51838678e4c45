"""The folder of a run. A kill at any moment leaves every checkpoint in it whole."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..files import PARTIAL_SUFFIX, atomic_path
from ..locks import LockError, locked
from .errors import TrainingError
from .state import STATE_FILE

OPTIMIZER_FILE = "optimizer.pt"
SHARDS_FOLDER = "shards"
_CONFIG = "config.json"
_MARKER = ".promptmix-run"
# Names the checkpoint from which the model at the top was assembled.
_ASSEMBLED = ".promptmix-assembled"
_LOCK = ".promptmix.lock"
_STEP = re.compile(r"step-(\d+)")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensorboard = path / "tensorboard"
        # Where all processes write, before the first moves it into a checkpoint.
        self.new_shards = _scratch_for(path / SHARDS_FOLDER)
        self._check_lock: Callable[[], None] = lambda: None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out, and clears away what a killed one left unfinished."""
        self.path.mkdir(parents=True, exist_ok=True)
        names = sorted(entry.name for entry in self.path.iterdir())
        if names and _MARKER not in names:
            raise TrainingError(
                f"{self.path} is not the folder of a run, and holds other files, such as "
                f"{names[-1]}. Give --out a new or empty folder."
            )
        (self.path / _MARKER).touch()
        with ExitStack() as stack:
            try:
                self._check_lock = stack.enter_context(locked(self.path / _LOCK, wait=False))
            except LockError as error:
                raise TrainingError(
                    f"Another run is training in {self.path}: {error}. Wait for it, or name "
                    "another --out."
                ) from None
            for scratch in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                if scratch.is_dir():
                    shutil.rmtree(scratch)
                else:
                    scratch.unlink()
            yield

    def checkpoints(self) -> list[Path]:
        """Oldest first. A model without any is refused, since a new run would replace it."""
        steps = {int(m[1]): p for p in self.path.iterdir() if (m := _STEP.fullmatch(p.name))}
        if not steps and (self.path / _CONFIG).exists():
            raise TrainingError(
                f"{self.path} holds a trained model, but no checkpoint to resume from. Give --out "
                f"another folder (--model {self.path} starts from these weights), or delete it."
            )
        return [steps[step] for step in sorted(steps)]

    @contextmanager
    def new_checkpoint(self, step: int) -> Iterator[Path]:
        """A scratch folder to fill, which becomes the checkpoint if the block succeeds."""
        self._check_lock()
        final = self.path / f"step-{step:06d}"
        (self.path / _ASSEMBLED).unlink(missing_ok=True)
        scratch = _scratch_for(final)
        scratch.mkdir()
        try:
            yield scratch
            if self.new_shards.exists():
                self.new_shards.rename(scratch / SHARDS_FOLDER)
            for path in (*scratch.iterdir(), scratch):
                _sync(path)
            scratch.rename(final)
            _sync(self.path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def show_latest(self) -> None:
        """Puts the latest model at the top, from a checkpoint that holds a whole one."""
        self._show(self.checkpoints()[-1])

    def assemble_latest(self, write: Callable[[Path, Path], None]) -> None:
        """The same for an adapter or shards, of which `write` makes a whole model in a folder."""
        latest, note = self.checkpoints()[-1], self.path / _ASSEMBLED
        if note.exists() and note.read_text() == latest.name and (self.path / _CONFIG).exists():
            return
        scratch = _scratch_for(self.path / "model")
        scratch.mkdir()
        try:
            write(latest, scratch)
            for path in scratch.iterdir():
                _sync(path)
            self._show(scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        note.write_text(latest.name)

    def _show(self, model: Path) -> None:
        """Only the weights, one file, differ between steps."""
        # The configuration comes last, since it is what makes a folder a model.
        for source in sorted(model.iterdir(), key=lambda p: p.name == _CONFIG):
            target = self.path / source.name
            if source.name in (STATE_FILE, OPTIMIZER_FILE) or source.is_dir():
                continue
            if not (target.exists() and target.samefile(source)):
                with atomic_path(target) as scratch:
                    _link_or_copy(source, scratch)

    def keep_latest(self, count: int) -> None:
        for checkpoint in self.checkpoints()[:-count]:
            # NFS keeps a folder whose files someone has open. The next run clears it away.
            shutil.rmtree(checkpoint.rename(_scratch_for(checkpoint)), ignore_errors=True)


def _scratch_for(checkpoint: Path) -> Path:
    return checkpoint.with_name(f".{checkpoint.name}{PARTIAL_SUFFIX}")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # Mounted buckets have no links.
        shutil.copyfile(source, target)


def _sync(path: Path) -> None:
    """Older checkpoints are about to go, so this one has to outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
