"""What the writer needs to know of a form of output."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from ..examples.planner import TaskSplit
from ..experiment.specs import TaskSpec
from ..store.filling import Filled
from ..store.stored_split import StoredSplit
from ..system.files import Files, atomic_path
from ..system.manifest import FileEntry
from ..system.overwriting import OverwriteGuard
from .record import OutputManifest, SplitRecord, Stats, TaskRecord
from .schemas import Schema


@dataclass(eq=False)
class Target:
    """A task that was asked for, and its folder."""

    task: TaskSpec
    folder: Path
    manifest_path: Path
    manifest: OutputManifest
    asked: dict[str, TaskSplit] = field(default_factory=dict)
    # The recorded splits that are not stale.
    current: dict[str, SplitRecord] = field(default_factory=dict)
    to_write: list[str] = field(default_factory=list)

    @property
    def prefix(self) -> str:
        """What the names of its files start with in the manifest."""
        return "" if self.folder == self.manifest_path.parent else f"{self.folder.name}/"

    @property
    def key(self) -> str:
        return self.folder.relative_to(self.manifest_path.parent).as_posix()

    @property
    def recorded(self) -> dict[str, SplitRecord]:
        return self.manifest.tasks.get(self.key, TaskRecord()).splits


@dataclass(frozen=True)
class FileJob(ABC):
    """Writes one file of one split. Where it runs does not affect the bytes."""

    task: TaskSpec
    stored: StoredSplit
    path: Path

    @property
    def weight(self) -> int:
        return self.stored.size

    def run(self, root: Path = Path()) -> tuple[FileEntry, Stats]:
        """`root` is what relative paths start from."""
        stored = replace(self.stored, folder=root / self.stored.folder)
        with atomic_path(root / self.path) as scratch:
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
    schema: Schema

    # For the progress bar.
    label: ClassVar[str]

    def recipe(self, task: TaskSpec) -> dict[str, str]:
        return self.schema.recipe(task)

    @abstractmethod
    def locate(self, task: TaskSpec) -> tuple[Path, Path]:
        """The task's folder, and the path of its manifest."""

    @abstractmethod
    def open_manifest(self, path: Path, warnings: list[str]) -> OutputManifest:
        """The manifest at `path`, or a new one."""

    @abstractmethod
    def patterns(self, target: Target) -> list[str]:
        """The names in a task's folder that must be ours, or free."""

    @abstractmethod
    def plan(self, filled: Filled) -> tuple[dict[str, FileJob | None], str]:
        """A split's files by name, and its `layout`. `finish` writes a file that has no job."""

    @abstractmethod
    def start(self, target: Target, changing: bool) -> TaskRecord:
        """Comes before any change to the task's files. Returns its record of `target.current`."""

    @abstractmethod
    def finish(self, target: Target, failed: bool) -> list[str]:
        """Saves the manifest after the last change, even if that failed. Returns warnings."""
