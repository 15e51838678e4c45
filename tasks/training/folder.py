"""The folder of a run. A kill at any moment leaves every checkpoint in it whole."""

import errno
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..models.integrity import listed_files
from ..system import log
from ..system.errors import TrainingError, first_line, option
from ..system.files import LOCAL, PARTIAL_SUFFIX
from ..system.locks import locked
from ..system.manifest import FOLDER_MANIFEST, Manifest
from ..system.migrations import FILES_OF_AN_OLD_CHECKPOINT
from ..system.overwriting import OverwriteGuard
from ..system.verifying import Check, manifest_checks, run_checks
from .state import OPTIMIZER_FILE, RUN_FILE, SHARDS_FOLDER, STATE_FILE

_CONFIG = "config.json"
_MARKER = ".promptmix-run"
# Names the checkpoint from which the model at the top was assembled.
_ASSEMBLED = ".promptmix-assembled"
_LOCK = ".promptmix.lock"
_STEP = re.compile(r"step-(\d+)")
_SET_ASIDE = "damaged-"
# These errors mean that the file system does not support the sync, not that it failed.
_UNSUPPORTED = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF}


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
                f"{names[-1]}. Give {option('out')} a new or empty folder."
            )
        (self.path / _MARKER).touch()
        with locked(self.path / _LOCK, wait=False) as self._check_lock:
            for scratch in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                if scratch.is_dir():
                    shutil.rmtree(scratch)
                else:
                    scratch.unlink()
            yield

    def exists(self) -> bool:
        """Whether this is a run's folder. A copy that lost the hidden marker counts too."""
        return (self.path / _MARKER).exists() or any(self.path.glob(f"step-*/{STATE_FILE}"))

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        steps = {int(m[1]): p for p in self.path.iterdir() if (m := _STEP.fullmatch(p.name))}
        return [steps[step] for step in sorted(steps)]

    def latest_model(self) -> Path | None:
        finished = [self.path] * (self.path / _CONFIG).exists()
        return next(iter([*finished, *reversed(self.checkpoints())]), None)

    def checks(self) -> list[Check]:
        """Integrity checks for the model at the top of the folder and for every checkpoint."""
        spare = [*self.path.glob(f"{_SET_ASIDE}*"), *self.path.glob(f".*{PARTIAL_SUFFIX}")]
        return [
            *model_checks(self.path),
            *(check for each in self.checkpoints() for check in checkpoint_checks(each)),
            *(Check.known(self.path.name, path, "left-over") for path in sorted(spare)),
        ]

    def latest_sound(self) -> Path | None:
        """The checkpoint to resume from. Later ones, which are damaged, are set aside."""
        problems: dict[Path, str] = {}
        for checkpoint in reversed(self.checkpoints()):
            if bad := [each for each in run_checks(checkpoint_checks(checkpoint)) if each.is_bad]:
                problems[checkpoint] = ", and ".join(map(str, bad))
                continue
            for damaged, problem in problems.items():
                log.warn(
                    f"{problem}. That checkpoint is kept as {_set_aside(damaged).name}, and the "
                    f"run goes on from {checkpoint.name}."
                )
            return checkpoint
        # Damaged checkpoints stay in place, or the next run would silently start from scratch.
        if problems:
            raise TrainingError(
                f"{self.path} has no sound checkpoint: {'; '.join(problems.values())}. "
                f"Restore one from a copy, or start anew with another {option('out')}."
            )
        # A new run would overwrite this model.
        if (self.path / _CONFIG).exists():
            raise TrainingError(
                f"{self.path} holds a trained model, but no checkpoint to resume from. Give "
                f"{option('out')} another folder ({option('model', str(self.path))} starts from "
                "these weights), or delete it."
            )
        return None

    @contextmanager
    def new_checkpoint(self, step: int) -> Iterator[Path]:
        """A scratch folder to fill, which becomes the checkpoint if the block succeeds."""
        self._check_lock()
        final = self.path / f"step-{step:06d}"
        (self.path / _ASSEMBLED).unlink(missing_ok=True)
        with _scratch_folder(final) as scratch:
            yield scratch
            if self.new_shards.exists():
                self.new_shards.rename(scratch / SHARDS_FOLDER)
            _finish(scratch)
            scratch.rename(final)
            sync(self.path)

    def assemble_latest(self, write: Callable[[Path, Path], None]) -> None:
        """Puts the finished model at the top of the folder. `write` builds it from a checkpoint."""
        latest, note = self.checkpoints()[-1], self.path / _ASSEMBLED
        done = note.exists() and note.read_bytes() == latest.name.encode()
        published = done and (self.path / _CONFIG).exists()
        if published and not any(each.is_bad for each in run_checks(model_checks(self.path))):
            return
        if published:
            log.warn(f"the model in {self.path} was damaged or changed, and is restored.")
        self.publish(write)
        note.write_text(latest.name)

    def publish(self, write: Callable[[Path, Path], None]) -> None:
        """Puts at the top of the folder the model that `write` builds from the latest checkpoint.

        Only the one weights file differs between steps, so the model there is always complete.
        """
        with _scratch_folder(self.path / "model") as model:
            write(self.checkpoints()[-1], model)
            _finish(model)
            names = list(listed_files(model) or ())
            # Without a list of its files, the model at the top is unfinished or from 0.2.0.
            if listed := listed_files(self.path):
                for name in names:
                    OverwriteGuard().check(self.path / name, is_ours=name in listed)
            # These describe the old weights, and must not outlive them if we are killed midway.
            LOCAL.remove(self.path / FOLDER_MANIFEST, self.path / RUN_FILE)
            # The configuration comes late, since it is what makes a folder a model.
            for name in [*sorted(names, key=lambda name: name == _CONFIG), FOLDER_MANIFEST]:
                # A tokenizer keeps its further chat templates in a folder.
                (self.path / name).parent.mkdir(exist_ok=True)
                (model / name).replace(self.path / name)

    def keep_latest(self, count: int) -> None:
        for checkpoint in self.checkpoints()[:-count]:
            if _holds_other_files(checkpoint):
                log.warn(f"{checkpoint} is kept, since it holds files of yours.")
                continue
            # NFS keeps a folder whose files someone has open. The next run clears it away.
            shutil.rmtree(checkpoint.rename(_scratch_for(checkpoint)), ignore_errors=True)


def copy_model(checkpoint: Path, folder: Path) -> None:
    """Links the weights, where the file system can, and copies the settings, which people edit."""
    for name in {*(listed_files(checkpoint) or ())} - {STATE_FILE, OPTIMIZER_FILE}:
        (target := folder / name).parent.mkdir(exist_ok=True)
        if target.suffix == ".safetensors":
            with suppress(OSError):
                target.hardlink_to(checkpoint / name)
        if not target.exists():
            shutil.copyfile(checkpoint / name, target)


@contextmanager
def writing(what: str, run: Path) -> Iterator[None]:
    try:
        yield
    # safetensors, tokenizers and torch each report a full disk in a way of their own.
    except Exception as error:
        raise TrainingError(
            f"Cannot write {what} in {run} ({first_line(error)}). Make room, "
            "and run the command again to resume from the last checkpoint."
        ) from error


def model_checks(folder: Path) -> list[Check]:
    """The checks for a checkpoint, or for the model at the top of a run's folder."""
    manifest = folder / FOLDER_MANIFEST
    patterns = () if manifest.exists() else ("[!.]*", f"{SHARDS_FOLDER}/*")
    return manifest_checks(folder.name, manifest, patterns)


def checkpoint_checks(checkpoint: Path) -> list[Check]:
    checks, state = model_checks(checkpoint), checkpoint / STATE_FILE
    if not state.exists() and not listed_files(checkpoint):
        checks.append(Check.known(checkpoint.name, state, "missing"))
    return checks


def _holds_other_files(checkpoint: Path) -> bool:
    ours = {*(listed_files(checkpoint) or FILES_OF_AN_OLD_CHECKPOINT), FOLDER_MANIFEST}
    found = (path for path in checkpoint.rglob("[!.]*") if path.is_file())
    return any(path.relative_to(checkpoint).as_posix() not in ours for path in found)


def _scratch_for(checkpoint: Path) -> Path:
    return checkpoint.with_name(f".{checkpoint.name}{PARTIAL_SUFFIX}")


@contextmanager
def _scratch_folder(final: Path) -> Iterator[Path]:
    scratch = _scratch_for(final)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _set_aside(checkpoint: Path) -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    places = (checkpoint.with_name(_SET_ASIDE + checkpoint.name + suffix) for suffix in suffixes)
    return checkpoint.rename(next(place for place in places if not place.exists()))


def _finish(folder: Path) -> None:
    Manifest.of_files("model", folder, folder.rglob("*")).write(folder / FOLDER_MANIFEST)
    for path in (*folder.rglob("*"), folder):
        sync(path)


def sync(path: Path) -> None:
    """Flushes a file or a folder, so that a checkpoint survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
