"""The one pass that every output starts with: it makes the shards that some entries lack."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..examples.index.scan import ScanJob, Visitor
from ..examples.kinds import attachment_of
from ..examples.lazy import LazySplit
from ..examples.planner import Failure, TaskSplit
from ..experiment.specs import TaskSpec
from ..prompts.rows import RowBatch
from ..sources import Rows, Source
from ..sources.arrow.checked_file import blocks_checksum
from ..system import log, settings
from ..system.errors import PromptmixError, SourceError, StoreError, TemplateError, VocabularyError
from ..system.files import LOCAL, PARTIAL_SUFFIX, Files
from ..system.home_cache import writing_in_home
from ..system.jobs import Runner
from ..system.verifying import Check, find_bad
from .contents import Contents, Limits, contents_of
from .counts import SplitCounts
from .entry import (
    MANIFEST,
    EntryManifest,
    despite_sweeps,
    receipt_path,
    shard_name,
    shard_rows,
    store_root,
    write_shard,
)
from .inventory import store_lock
from .stored_split import StoredSplit, find_stored, mark_used

# The fixed cost of rendering an example, as an equivalent number of bytes to tokenise.
_BYTES_PER_EXAMPLE = 200


class Filled(NamedTuple):
    split: TaskSplit
    # Whether all of it was there already.
    reused: bool
    # For a twin, the examples of its text task.
    stored: StoredSplit
    # For a speech task, the clips of its rows.
    audio: StoredSplit | None = None

    @property
    def counts(self) -> SplitCounts:
        counts = self.stored.counts
        if self.audio is not None:
            counts = replace(counts, long_clips=self.audio.counts.long_clips)
        return counts.of_twin() if self.split.task.score_eval else counts


def fill_entries(
    splits: Sequence[TaskSplit],
    root: Path,
    runner: Runner,
    files: Files = LOCAL,
    contents: Callable[[LazySplit], list[Contents]] = contents_of,
) -> tuple[list[Filled], list[Failure]]:
    """Gives each split a whole entry: the store's, or else one under `root`.

    A dataset is read once for all its templates.
    """
    # Splits with the same rows share an entry, as do a task and its twin.
    entries: dict[Path, _Entry] = {}

    def entry_for(contents: Contents) -> _Entry:
        folder = root / contents.fingerprint()
        if files is LOCAL and root != store_root():
            found = find_stored(contents.lazy, type(contents), contents.limits)
            folder = folder if found is None else found.folder
        if folder not in entries:
            entries[folder] = _Entry(folder, contents, files)
        return entries[folder]

    needs = [list(map(entry_for, contents(lazy))) for _, lazy in splits]
    checks = {
        (entry, name): Check.of_file("", entry.folder / name, file, files, blocks_checksum)
        for entry in entries.values()
        for name, file in entry.manifest.files.items()
        if file and entry.folder.parent == root  # The others are checked as they are read.
    }
    for (entry, name), verdict in find_bad(checks):
        log.warn(f"{verdict}, and is made again.")
        entry.reused, entry.manifest.files[name] = False, None

    unfinished = [entry for entry in entries.values() if not entry.reused and not entry.failures]
    for entry in unfinished:
        entry.save()
    # The heaviest first, so that no worker is left with a long job at the end.
    jobs = sorted(_jobs(unfinished), key=lambda job: -job.weight)
    for position, results in runner.run("Preparing", jobs):
        for folder, result in zip(jobs[position].tasks, results, strict=True):
            entries[folder].add(jobs[position], result)

    filled, failures = [], []
    for split, own in zip(splits, needs, strict=True):
        if problems := next((entry.failures for entry in own if entry.failures), None):
            error = PromptmixError(problems[min(problems)])
            failures.append(Failure(split.task, split.lazy.name, error))
        else:
            # A Beam worker cannot open the launcher's copy of the rows, to make a shard again.
            stored = (
                StoredSplit(x.folder, x.manifest, x.contents if files is LOCAL else None)
                for x in own
            )
            filled.append(Filled(split, all(entry.reused for entry in own), *stored))
    return filled, failures


def fill_store(
    splits: Sequence[TaskSplit], contents: Callable[[LazySplit], list[Contents]], runner: Runner
) -> tuple[list[Filled], list[Failure]]:
    """As `fill_entries`, in the home's store."""
    with writing_in_home(store_root(), StoreError), store_lock(shared=True):
        return fill_entries(splits, store_root(), runner, LOCAL, contents)


class _Entry:
    def __init__(self, folder: Path, contents: Contents, files: Files) -> None:
        self.folder, self.contents, self._files = folder, contents, files
        # By the shard's first row, so that the same one is reported whatever order jobs end in.
        self.failures: dict[int, str] = {}
        present = files.sizes(folder)
        found = EntryManifest.find(folder / MANIFEST, files)
        if MANIFEST in present and not found:
            log.warn(f"{files.place(folder / MANIFEST)} is damaged, and is made again.")
        self.manifest = manifest = found or EntryManifest("store", label=contents.label())
        self.reused = bool(found and found.is_whole)
        if self.reused:
            if files is LOCAL:
                mark_used(folder)
            return
        try:
            contents.lazy.maker  # noqa: B018 (a template that does not compile is reported once)
            if attachment := attachment_of(contents.lazy.task):
                attachment.check(contents.lazy.task)
            manifest.files = manifest.files or dict.fromkeys(map(shard_name, contents.shard_rows()))
        except (SourceError, TemplateError, VocabularyError) as error:
            self.failures[0] = str(error)
        for path in [receipt_path(folder / name) for name in manifest.files]:
            if path.name in present and (receipt := EntryManifest.find(path, files)):
                manifest.add(receipt)

    def add(self, job: "ShardJob", result: EntryManifest | str) -> None:
        if isinstance(result, str):
            self.failures[job.rows.start] = f"{result} (split {job.split})"
            return
        self.manifest.add(result)
        if self.manifest.is_whole:
            self.save()

    def save(self) -> None:
        """Once the entry is whole, also clears away the receipts and what killed runs left."""
        despite_sweeps(lambda: self.manifest.write(self.folder / MANIFEST, self._files))
        if self.manifest.is_whole:
            names = self._files.sizes(self.folder).keys() - {MANIFEST}
            spent = (name for name in names if name.endswith((".json", PARTIAL_SUFFIX)))
            self._files.remove(*(self.folder / name for name in spent))


def _jobs(entries: list[_Entry]) -> Iterator["ShardJob"]:
    groups = defaultdict[tuple[Rows, str, type[Contents], Limits, str], list[_Entry]](list)
    for entry in entries:
        lazy, limits = entry.contents.lazy, entry.contents.limits
        for name in (name for name, file in entry.manifest.files.items() if not file):
            groups[lazy.rows, lazy.name, type(entry.contents), limits, name].append(entry)
    for (source, split, kind, limits, name), group in groups.items():
        rows, tasks = shard_rows(name), {entry.folder: entry.contents.lazy.task for entry in group}
        example_bytes = group[0].contents.lazy.example_bytes + _BYTES_PER_EXAMPLE
        weight = max(1, len(rows)) * len(tasks) * example_bytes
        yield ShardJob(split, source.fingerprint, rows, tasks, kind, limits, weight)


@dataclass(frozen=True)
class ShardJob:
    """It holds specs and not open splits, so that a worker compiles each template only once."""

    split: str
    rows_fingerprint: str
    rows: range
    # Text tasks of one dataset, by the folder of their entry.
    tasks: dict[Path, TaskSpec]
    kind: type[Contents]
    limits: Limits
    weight: int

    def run(self, root: Path = Path()) -> list[EntryManifest | str]:
        """For each task, its shard's receipt or what is wrong. Relative paths start from `root`."""
        try:
            source = next(iter(self.tasks.values())).dataset.source
            rows = _open(source, self.split, self.rows_fingerprint, settings.home())
            paths = {
                _split(task, self.split, rows, folder): root / folder / shard_name(self.rows)
                for folder, task in self.tasks.items()
            }
        except SourceError as error:
            return [str(error)] * len(self.tasks)
        writer = _ShardWriter(paths, functools.partial(self.kind, limits=self.limits))
        visits = ScanJob(list(paths), self.rows, writer).run()
        results = (visit.result for visit in sorted(visits, key=lambda visit: visit.place))
        return [str(each) if isinstance(each, PromptmixError) else each for each in results]


@dataclass(frozen=True)
class _ShardWriter(Visitor[LazySplit, EntryManifest]):
    paths: dict[LazySplit, Path]
    contents: Callable[[LazySplit], Contents]

    def visit(self, split: LazySplit, batch: RowBatch) -> EntryManifest:
        receipt = write_shard(self.paths[split], *self.contents(split).make(batch))
        despite_sweeps(lambda: receipt.write(receipt_path(self.paths[split])))
        return receipt


@functools.lru_cache(maxsize=256)
def _split(task: TaskSpec, split: str, rows: Rows, folder: Path) -> LazySplit:
    """`folder` is part of the key because it changes with the rows that shots come from."""
    return LazySplit(task, split, rows)


@functools.lru_cache(maxsize=8)
def _open(source: Source, split: str, fingerprint: str, home: Path) -> Rows:
    """`home` is part of the key because the rows are read from a copy under it."""
    rows = source.open(split)
    if rows.fingerprint != fingerprint:
        raise SourceError(
            f"{source.origin()}: split {split} changed while it was being prepared, or differs "
            "on this worker. Run the command again once it is fully written."
        )
    return rows
