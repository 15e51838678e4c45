"""Renders and tokenises the splits that the store does not have yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..errors import SourceError, StoreError, TemplateError, VocabularyError
from ..examples.fingerprints import data_fingerprint, recipe_fingerprint, split_fingerprint
from ..experiment.specs import DatasetSpec, TaskSpec
from ..jobs import Runner
from ..prompts.prompt import NO_LABEL, SEVERAL_TARGETS_FIX
from ..prompts.renderer import Renderer
from ..sources import Rows
from .lock import writing_store
from .reusing import check_entry
from .shard_job import JobFailure, ShardJob, remake_shard, row_bytes, shard_ranges
from .shards import Counts, Shard, find_shard, shard_name
from .stored_split import Label, Remake, StoredSplit, store_root

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows
    from .audio import ClipCounts, StoredAudio

# The fixed cost of rendering an example, as an equivalent number of bytes to tokenise.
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
    # For a speech task, the clips that its examples' rows have.
    audio: "StoredAudio | None" = None
    clips: "ClipCounts | None" = None


@dataclass(frozen=True)
class Failure:
    task: TaskSpec
    message: str


@dataclass
class Outcome:
    prepared: list[Prepared] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Tasks whose dataset lacks the requested split.
    skipped: list[Failure] = field(default_factory=list)


def prepare(
    tasks: Sequence[TaskSpec], split: str | None, runner: Runner, root: Path | None = None
) -> Outcome:
    """Prepares one split of each task, or all. Tasks that lack it are skipped, unless all do."""
    having, skipped = having_split(tasks, split)
    outcome = prepare_splits([(task, split) for task in having], runner, root)
    outcome.skipped = skipped
    return outcome


def prepare_splits(
    wanted: Sequence[tuple[TaskSpec, str | None]], runner: Runner, root: Path | None = None
) -> Outcome:
    """A broken source or template stops only its own tasks. `root` replaces the store's path."""
    root = root or store_root()
    planner = _Planner(root)
    by_split: dict[tuple[DatasetSpec, str | None], dict[str, TaskSpec]] = defaultdict(dict)
    for task, split in wanted:
        by_split[task.dataset, split][task.base.name] = task.base
    try:
        with writing_store():
            for (dataset, split), tasks in by_split.items():
                planner.add(dataset, split, list(tasks.values()))
            planner.build(runner)
    except OSError as error:
        raise StoreError(
            f"Cannot write in {root} ({error.strerror or error}). Make room, or set "
            "PROMPTMIX_HOME to another folder. The next run goes on from what is finished."
        ) from None
    return planner.outcome(wanted)


def having_split(
    tasks: Sequence[TaskSpec], split: str | None
) -> tuple[list[TaskSpec], list[Failure]]:
    """The tasks that have the split, and those to skip. If none has it, none is skipped."""
    lacking = {}
    for dataset in dict.fromkeys(task.dataset for task in tasks) if split else ():
        try:
            splits = dataset.source.splits()
        except SourceError:
            continue  # Opening it fails in the same way, and reports it.
        if split not in splits:
            lacking[dataset] = f"{dataset.label} has no split {split!r}, only {', '.join(splits)}."
    if having := [task for task in tasks if task.dataset not in lacking]:
        return having, [Failure(t, lacking[t.dataset]) for t in tasks if t.dataset in lacking]
    return list(tasks), []


def empty_warnings(task: TaskSpec, split: str, counts: Counts) -> list[str]:
    """A warning if the rows gave nothing to learn from, which suggests a mistake in a template."""
    template = task.prompt.template
    place = f"{template.path}:{template.line}: template {template.name!r}"
    several = counts.dropped.get("too_many_separators")
    if counts.rows and not counts.examples:
        fix = "It must give an input, one ||| and a target."
        if task.prompt.shape or "filtered" in counts.dropped:
            fix = "`promptmix check` says why."
        fix += f" {SEVERAL_TARGETS_FIX}" if several else ""
        return [f"{place} drops every row of split {split} ({', '.join(counts.dropped)}). {fix}"]
    if several:
        rows = f"{several:,} rows of split {split}"
        return [f"{place} drops {rows} with more than one |||. {SEVERAL_TARGETS_FIX}"]
    # Other splits are often published without labels.
    if split == "train" and 0 < counts.examples == counts.unlabelled:
        return [
            f"{place} gives every example of split train the target {NO_LABEL}. Check what "
            "follows |||; answer_choices[label] needs labels that count from 0."
        ]
    return []


@dataclass
class _Entry:
    """A folder of the store that is being filled."""

    task: TaskSpec
    split: str
    folder: Path
    rows_fingerprint: str
    stored: StoredSplit | None
    reused: bool
    remake: Remake
    warnings: list[str] = field(default_factory=list)
    shards: dict[range, Shard | None] = field(default_factory=dict)
    # By the first row of the shard, so that the same one is reported whatever order jobs end in.
    failures: dict[int, JobFailure] = field(default_factory=dict)

    def empty_warnings(self) -> list[str]:
        if self.stored is None or self.warnings:
            return []
        return empty_warnings(self.task, self.split, self.stored.counts)

    def commit_if_whole(self) -> None:
        if all(self.shards.values()):
            shards = tuple(filter(None, self.shards.values()))
            self.stored = StoredSplit(
                self.folder, self.task.name, self.split, shards, bool(self.warnings), self.remake
            )
            self.stored.commit()


class _Planner:
    def __init__(self, root: Path) -> None:
        self._root = root
        # Two splits with the same rows share a folder.
        self._entries: dict[Path, _Entry] = {}
        # By the text task's name and the split asked for.
        self._found = defaultdict[tuple[str, str | None], list[tuple[str, _Entry]]](list)
        self._errors = defaultdict[tuple[str, str | None], list[str]](list)
        self._jobs: list[ShardJob] = []
        self._speech: dict[tuple[DatasetSpec, str], SpeechRows] = {}
        # For each split of `_speech`: its stored clips, or the failure.
        self._audio: dict[tuple[DatasetSpec, str], tuple[StoredAudio, ClipCounts] | JobFailure] = {}

    def add(self, dataset: DatasetSpec, asked: str | None, tasks: list[TaskSpec]) -> None:
        try:
            splits = (asked,) if asked else dataset.source.splits()
        except SourceError as error:
            splits = ()
            self._fail(tasks, asked, error)
        for split in splits:
            try:
                rows = dataset.source.open(split)
                if dataset.source.is_speech:
                    self._plan_audio(tasks, split, rows)
                entries = self._plan_split(tasks, split, rows)
            except SourceError as error:
                self._fail(tasks, asked, error)
                continue
            for task, entry in zip(tasks, entries, strict=True):
                self._found[task.name, asked].append((split, entry))

    def build(self, runner: Runner) -> None:
        # The heaviest first, so that no worker is left with a long job at the end.
        jobs = sorted(self._jobs, key=lambda job: -job.weight)
        for position, results in runner.run("Preparing", jobs):
            job = jobs[position]
            for (_, folder), result in zip(job.tasks, results, strict=True):
                entry = self._entries[folder]
                if isinstance(result, JobFailure):
                    entry.failures[job.rows.start] = _in_split(result.message, entry.split)
                else:
                    entry.shards[job.rows] = result
                    entry.commit_if_whole()
        for (dataset, split), rows in self._speech.items():
            from .audio import count_clips, store_audio

            try:
                audio = store_audio(dataset, split, rows, runner, self._root)
                self._audio[dataset, split] = audio, count_clips(rows, audio)
            except SourceError as error:
                self._audio[dataset, split] = _in_split(str(error), split)

    def outcome(self, wanted: Iterable[tuple[TaskSpec, str | None]]) -> Outcome:
        warnings = (
            text for e in self._entries.values() for text in e.warnings + e.empty_warnings()
        )
        outcome = Outcome(warnings=list(dict.fromkeys(warnings)))
        for task, asked in wanted:
            errors = list(self._errors[task.base.name, asked])
            for split, entry in self._found[task.base.name, asked]:
                audio = self._audio.get((task.dataset, split), (None, None))
                if entry.stored is None:
                    errors.append(entry.failures[min(entry.failures)].message)
                elif isinstance(audio, JobFailure):
                    errors.append(audio.message)
                else:
                    reused = entry.reused and (audio[0] is None or audio[0].reused)
                    made = (entry.stored, entry.rows_fingerprint, reused)
                    outcome.prepared.append(Prepared(task, split, *made, *audio))
            outcome.failures += (Failure(task, error) for error in dict.fromkeys(errors))
        return outcome

    def _fail(self, tasks: Iterable[TaskSpec], asked: str | None, error: Exception) -> None:
        for task in tasks:
            self._errors[task.name, asked].append(str(error))

    def _plan_audio(self, tasks: list[TaskSpec], split: str, rows: Rows) -> None:
        from ..examples.speech import check_vocabulary

        try:
            for task in tasks:
                check_vocabulary(task)
        except VocabularyError as error:
            raise SourceError(str(error)) from None
        self._speech[tasks[0].dataset, split] = cast("SpeechRows", rows)

    def _plan_split(self, tasks: list[TaskSpec], split: str, rows: Rows) -> list[_Entry]:
        """The entry of each task. If the rows prove unreadable, nothing is recorded."""
        folders = [
            self._root / split_fingerprint(task, data_fingerprint(task, split, rows))
            for task in tasks
        ]
        new = {
            folder: _open_entry(task, split, folder, rows)
            for task, folder in zip(tasks, folders, strict=True)
            if folder not in self._entries
        }
        if unfinished := [e for e in new.values() if e.stored is None and not e.failures]:
            self._jobs += _missing_shards(unfinished, rows)
        self._entries |= new
        return [self._entries[folder] for folder in folders]


def _in_split(message: str, split: str) -> JobFailure:
    return JobFailure(f"{message} (split {split})")


def _open_entry(task: TaskSpec, split: str, folder: Path, rows: Rows) -> _Entry:
    remake = partial(remake_shard, task, split, rows.fingerprint, folder)
    stored, reused = check_entry(folder, remake)
    data = data_fingerprint(task, split, rows)
    entry = _Entry(task, split, folder, data, stored, reused, remake)
    # Compiling every template would be most of a run that has nothing to do.
    if stored is None or stored.lacks_columns:
        try:
            entry.warnings = Renderer(task.prompt).missing_columns(rows.columns)
        except TemplateError as error:
            entry.failures[0] = JobFailure(str(error))
    return entry


def _label(task: TaskSpec, split: str) -> Label:
    name = task.model.name or None
    if name and (folder := Path(name).expanduser()).exists():
        name = str(folder.resolve())
    return Label(task.name, split, recipe_fingerprint(task), name, task.model.prompt_format)


def _missing_shards(entries: list[_Entry], source_rows: Rows) -> Iterator[ShardJob]:
    """Jobs for what the entries of one split of one dataset lack."""
    size = row_bytes(source_rows)
    ranges = shard_ranges(len(source_rows), size)
    for entry in entries:
        _label(entry.task, entry.split).write(entry.folder)
        entry.shards = {rows: find_shard(entry.folder / shard_name(rows)) for rows in ranges}
        entry.commit_if_whole()
    first = entries[0]
    for rows in ranges:
        if tasks := tuple((e.task, e.folder) for e in entries if e.shards[rows] is None):
            weight = len(rows) * len(tasks) * (size + _BYTES_PER_EXAMPLE)
            source = first.task.dataset.source
            yield ShardJob(source, first.split, source_rows.fingerprint, rows, tasks, weight)
