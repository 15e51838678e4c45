"""What the writer needs to know of a form of output."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from ..examples.fingerprints import recipe
from ..experiment.specs import TaskSpec
from ..files import Files, atomic_path
from ..manifest import FileEntry
from ..overwriting import OverwriteGuard
from ..store.filling import Filled
from ..store.stored_split import StoredSplit
from .record import OutputManifest, SplitRecord, Stats, TaskRecord


@dataclass(frozen=True)
class FileJob(ABC):
    """Writes one file of one split. Where it runs does not affect the bytes."""

    task: TaskSpec
    stored: StoredSplit
    path: Path
    # What relative paths start from. A Beam worker copies `reads` there, and `writes` back.
    root: Path = field(default=Path(), kw_only=True)

    @property
    def reads(self) -> list[Path]:
        return self.stored.paths

    @property
    def writes(self) -> list[Path]:
        return [self.path]

    @property
    def weight(self) -> int:
        return self.stored.size

    def run(self) -> tuple[FileEntry, Stats]:
        stored = replace(self.stored, folder=self.root / self.stored.folder)
        with atomic_path(self.root / self.path) as scratch:
            stats = self.encode(stored, scratch)
            return FileEntry.of(scratch), stats

    @abstractmethod
    def encode(self, stored: StoredSplit, path: Path) -> Stats: ...


@dataclass(frozen=True)
class Encoder(ABC):
    """Lays out a folder `out`, in which each task has a folder of its own."""

    out: Path
    files: Files
    guard: OverwriteGuard

    # For the progress bar.
    label: ClassVar[str]

    @property
    def text_only(self) -> bool:
        return False

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        return recipe(task)

    def folder(self, task: TaskSpec) -> Path:
        return self.out / task.name

    @abstractmethod
    def manifest_path(self, task: TaskSpec) -> Path: ...

    @abstractmethod
    def open_manifest(self, path: Path, warnings: list[str]) -> OutputManifest:
        """The manifest at `path`, or a new one."""

    @abstractmethod
    def patterns(self, splits: Iterable[str]) -> list[str]:
        """The names in a task's folder that must be ours, or free, to write these splits."""

    @abstractmethod
    def describe(self, task: TaskSpec) -> TaskRecord:
        """The task's record, without any split."""

    @abstractmethod
    def plan(self, filled: Filled) -> tuple[Sequence[FileJob], str]:
        """The jobs of a split's files, and their `SplitRecord.layout`."""

    def notes(self, task: TaskSpec, split: str, stats: Sequence[Stats]) -> dict[str, str]:
        """Small files, by name, that follow once all of a split's jobs have given `stats`."""
        return {}

    def annotate(self, task: TaskSpec, split: str, record: SplitRecord) -> None:  # noqa: B027
        """Adds what readers of this form need to the record of a split that was asked for."""

    def start(self, path: Path, changing: bool) -> None:  # noqa: B027
        """Comes before any change to the files of the manifest at `path`."""

    @abstractmethod
    def finish(self, path: Path, manifest: OutputManifest, complete: bool) -> list[str]:
        """Comes after the last change, even if that failed. Returns warnings."""
