"""`promptmix.json`: the manifest of an export or of a task's cache, and what it was made from."""

from collections import Counter
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any

from ..examples.fingerprints import FORMAT_VERSION, data_fingerprint, digest
from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..store.counts import SplitCounts
from ..system import migrations
from ..system.errors import SourceError
from ..system.manifest import Manifest
from .card import Credit

RECORD = "promptmix.json"
# The key of the one task in a cache's manifest, which lies in that task's folder.
OWN_FOLDER = "."
# A folder with an empty file for each cached task, so that `verify` notices a lost one. A single
# list would be unsafe, since runs that write to the same bucket hold no lock.
TASK_LIST = Path(".promptmix-tasks", "v1")
COMPLETED = "COMPLETED"
CACHE_FILES = ("*.tfrecord-*-of-*", "info.*.json", "stats.*.json")

Stats = dict[str, int]
# Gives a digest of each part of how a task's rows become a file.
Recipe = Callable[[TaskSpec], dict[str, str]]


@dataclass(frozen=True)
class Provenance:
    version: int
    recipe: dict[str, str]
    data: str
    # Identifies the rows when they are not on this machine. It has no path, as files get moved.
    source: dict[str, str | None]

    @classmethod
    def of(cls, lazy: LazySplit, recipe_of: Recipe) -> "Provenance":
        task = lazy.task
        return cls(FORMAT_VERSION, recipe_of(task), lazy.data_fingerprint, _identity(task))

    @property
    def fingerprint(self) -> str:
        return digest(self.version, self.recipe, self.data)

    def changes(self, task: TaskSpec, split: str, recipe_of: Recipe) -> list[str]:
        """The parts of `task` that differ from what made the split."""
        source, version = task.dataset.source, "version of promptmix"
        rows = source.open(split) if source.is_on_this_machine(split) else None

        def parts_of(spec: TaskSpec) -> dict[str, object]:
            data = _identity(spec) if rows is None else data_fingerprint(spec, split, rows)
            return {**recipe_of(spec), "data": data, version: FORMAT_VERSION}

        data = self.source if rows is None else self.data
        recorded = {**self.recipe, "data": data, version: self.version}
        try:
            return migrations.stale_parts(task.base, split, recorded, parts_of)
        except SourceError:
            if rows is not None:
                raise
            return ["defaults (whose effect cannot be checked without the rows)"]


def _identity(task: TaskSpec) -> dict[str, str | None]:
    source = task.dataset.source
    identity = {
        "name": source.name,
        "hub_id": source.hub.dataset.repository,
        "hub_config": source.hub.dataset.config,
        "hub_revision": source.hub.dataset.revision,
        "reading": digest(source.aliases, astuple(source.repairs)),
    }
    if source.holdout:
        identity["holdout"] = str(source.holdout)
    speech = source.speech
    return identity | ({"speech": digest(speech.options.reading())} if speech else {})


@dataclass
class SplitRecord:
    provenance: Provenance
    counts: SplitCounts
    # What the writing of each file counted, by its name in the manifest.
    files: dict[str, Stats]
    # Says which examples are in which file. A file is kept beside new ones only if this is equal.
    layout: str = ""
    # The rows that any task of the dataset keeps, if rates may have to count this split.
    kept_rows: int | None = None

    @property
    def examples(self) -> int:
        """Those that are in its files."""
        stats = sum(map(Counter, self.files.values()), Counter())
        return self.counts.examples + stats["earlier_parts"] - stats["unpaired"] - stats["too_long"]


@dataclass
class TaskRecord:
    splits: dict[str, SplitRecord] = field(default_factory=dict)
    # For a cache: all the source's splits, cached or not.
    source_splits: tuple[str, ...] = ()
    # For an export's card. `vocabulary` names the vocabulary or the model, and is empty for text.
    credit: Credit | None = None
    schema: str = "p3"
    vocabulary: str = ""
    model: str = ""
    features: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class OutputManifest(Manifest):
    # By the task's folder.
    tasks: dict[str, TaskRecord] = field(default_factory=dict)
    file_format: str = ""

    def is_whole(self, split: SplitRecord) -> bool:
        return all(map(self.files.get, split.files))


def description_names(split: str) -> tuple[str, str]:
    """seqio's files of a split's features and of its statistics."""
    return f"info.{split}.json", f"stats.{split}.json"
