"""Fills the store with whatever some tasks lack."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import SourceError, StoreError, TemplateError
from ..experiment.specs import DatasetSpec, TaskSpec
from ..prompts.renderer import Renderer
from .fingerprints import split_fingerprint
from .shard_job import ShardJob, row_bytes, shard_ranges
from .shards import Shard, find_shard, shard_name
from .stored_split import StoredSplit, store_root
from .workers import Runner

# Rendering an example costs about as much as tokenising this many bytes more.
_BYTES_PER_EXAMPLE = 200


@dataclass(frozen=True)
class Prepared:
    task: TaskSpec
    split: str
    # For a twin, the examples of its text task.
    stored: StoredSplit
    rows_fingerprint: str
    # Whether the store had all of it already.
    reused: bool


@dataclass(frozen=True)
class Failure:
    task: TaskSpec
    message: str


@dataclass
class Outcome:
    prepared: list[Prepared] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def or_raise(self) -> list[Prepared]:
        if self.failures:
            raise StoreError("\n".join(dict.fromkeys(item.message for item in self.failures)))
        return self.prepared


@dataclass
class _Entry:
    """A folder of the store on its way to being whole."""

    task: TaskSpec
    split: str
    folder: Path
    rows_fingerprint: str
    stored: StoredSplit | None
    shards: dict[range, Shard | None] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)
    built: bool = False

    def commit_if_whole(self) -> None:
        if all(self.shards.values()):
            shards = tuple(filter(None, self.shards.values()))
            self.stored = StoredSplit(self.folder, self.task.name, self.split, shards)
            self.stored.commit()


def prepare(tasks: Sequence[TaskSpec], split: str | None, runner: Runner) -> Outcome:
    """Prepares one split of each task, or all. A broken source or template stops only its tasks."""
    return prepare_splits([(task, split) for task in tasks], runner)


def prepare_splits(wanted: Sequence[tuple[TaskSpec, str | None]], runner: Runner) -> Outcome:
    planner = _Planner()
    by_split: dict[tuple[DatasetSpec, str | None], dict[str, TaskSpec]] = defaultdict(dict)
    for task, split in wanted:
        by_split[task.dataset, split][task.base.name] = task.base
    try:
        for (dataset, split), tasks in by_split.items():
            planner.add(dataset, split, list(tasks.values()))
        planner.build(runner)
    except OSError as error:
        raise StoreError(
            f"Cannot write in {store_root()} ({error.strerror or error}). Make room, or set "
            "PROMPTMIX_HOME to another folder. The next run goes on from what is finished."
        ) from None
    return planner.outcome(wanted)


class _Planner:
    def __init__(self) -> None:
        self._entries: dict[Path, _Entry] = {}
        # By the text task's name and the split asked for: real splits' entries, and problems.
        self._found: dict[tuple[str, str | None], list[tuple[str, _Entry] | str]] = defaultdict(
            list
        )
        self._jobs: list[ShardJob] = []
        self._warnings: list[str] = []

    def add(self, dataset: DatasetSpec, asked: str | None, tasks: list[TaskSpec]) -> None:
        try:
            splits = [asked] if asked else dataset.source.splits()
        except SourceError as error:
            splits = []
            self._fail(tasks, asked, error)
        for split in splits:
            try:
                self._add_split(dataset, split, asked, tasks)
            except SourceError as error:
                self._fail(tasks, asked, error)

    def build(self, runner: Runner) -> None:
        # The heaviest first, so that no worker is left with a long job at the end.
        jobs = sorted(self._jobs, key=lambda job: -job.weight)
        for position, results in runner.run("Preparing", jobs):
            job = jobs[position]
            for (_, folder), result in zip(job.tasks, results, strict=True):
                entry = self._entries[folder]
                if isinstance(result, str):
                    entry.problems[job.rows.start] = result
                else:
                    entry.shards[job.rows], entry.built = result, True
                    entry.commit_if_whole()

    def outcome(self, wanted: Iterable[tuple[TaskSpec, str | None]]) -> Outcome:
        outcome = Outcome(warnings=list(dict.fromkeys(self._warnings)))
        for task, asked in wanted:
            for found in self._found[task.base.name, asked]:
                if isinstance(found, str):
                    outcome.failures.append(Failure(task, found))
                    continue
                split, entry = found
                if entry.stored is None:
                    first = entry.problems[min(entry.problems)]
                    outcome.failures.append(Failure(task, f"{first} (split {split})"))
                else:
                    outcome.prepared.append(
                        Prepared(task, split, entry.stored, entry.rows_fingerprint, not entry.built)
                    )
        return outcome

    def _fail(self, tasks: Iterable[TaskSpec], asked: str | None, error: Exception) -> None:
        for task in tasks:
            self._found[task.name, asked].append(str(error))

    def _add_split(
        self, dataset: DatasetSpec, split: str, asked: str | None, tasks: list[TaskSpec]
    ) -> None:
        rows = dataset.source.open(split)
        unfinished = []
        for task in tasks:
            folder = store_root() / split_fingerprint(task, rows.fingerprint)
            # Two splits with the same rows share a folder.
            if folder not in self._entries:
                entry = _Entry(task, split, folder, rows.fingerprint, StoredSplit.open(folder))
                if entry.stored is not None:
                    entry.stored.mark_used()
                else:
                    try:
                        self._warnings += Renderer(task.prompt).missing_columns(rows.columns)
                    except TemplateError as error:
                        self._fail([task], asked, error)
                        continue
                    unfinished.append(entry)
                self._entries[folder] = entry
            self._found[task.name, asked].append((split, self._entries[folder]))
        if unfinished:
            self._jobs += _missing_shards(unfinished, len(rows), row_bytes(rows))


def _missing_shards(entries: list[_Entry], row_count: int, size: int) -> Iterator[ShardJob]:
    """Jobs for what the entries of one split of one dataset lack."""
    ranges = shard_ranges(row_count, size)
    for entry in entries:
        entry.shards = {rows: find_shard(entry.folder / shard_name(rows)) for rows in ranges}
        entry.commit_if_whole()
    first = entries[0]
    for rows in ranges:
        if tasks := tuple((e.task, e.folder) for e in entries if e.shards[rows] is None):
            weight = len(rows) * len(tasks) * (size + _BYTES_PER_EXAMPLE)
            source = first.task.dataset.source
            yield ShardJob(source, first.split, first.rows_fingerprint, rows, tasks, weight)
