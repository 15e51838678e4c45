"""The one pass that every output starts with: it makes the shards that some entries lack."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import pyarrow as pa

from ..errors import PromptmixError, SourceError, TemplateError, VocabularyError
from ..examples.fingerprints import AUDIO_RECIPE, audio_fingerprint, digest, recipe
from ..examples.index.batches import row_ranges
from ..examples.lazy import LazySplit
from ..examples.planner import Failure, TaskSplit
from ..examples.text import CONVERSATION, text_schema
from ..files import LOCAL, PARTIAL_SUFFIX, Files
from ..jobs import Runner
from ..prompts.rows import RowBatch
from ..verifying import run_checks
from .counts import Counts
from .entry import (
    MANIFEST,
    EntryManifest,
    Label,
    despite_sweeps,
    receipt_path,
    shard_check,
    shard_name,
    shard_rows,
)
from .shard_job import ShardJob
from .stored_split import Make, StoredSplit, make_examples, remake_with

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows

_log = logging.getLogger("promptmix")

# The fixed cost of rendering an example, as an equivalent number of bytes to tokenise.
_BYTES_PER_EXAMPLE = 200


class Filled(NamedTuple):
    split: TaskSplit
    # For a twin, the examples of its text task.
    stored: StoredSplit
    # For a speech task, the clips of its rows.
    audio: StoredSplit | None = None
    # Whether all of it was there already.
    reused: bool = True

    @property
    def counts(self) -> Counts:
        counts = self.stored.counts
        if self.audio is not None:
            counts = Counts.total([counts, Counts(long_clips=self.audio.counts.long_clips)])
        return counts.of_twin() if self.split.task.score_eval else counts


@dataclass
class _Entry:
    folder: Path
    lazy: LazySplit
    make: Make
    manifest: EntryManifest
    reused: bool
    # By the first row of the shard, so that the same one is reported whatever order jobs end in.
    failures: dict[int, str] = field(default_factory=dict)


def fill_entries(
    splits: Sequence[TaskSplit],
    root: Path,
    runner: Runner,
    files: Files = LOCAL,
    *,
    text_only: bool = False,
) -> tuple[list[Filled], list[Failure]]:
    """Gives each split a whole entry under `root`. A dataset is read once for all its templates."""
    # Splits with the same rows share an entry, as do a task and its twin.
    entries: dict[str, _Entry] = {}
    needs = []
    for _, lazy in splits:
        wanted = dict(_wanted(lazy, text_only))
        for name in wanted.keys() - entries.keys():
            entries[name] = _open_entry(root / name, lazy, *wanted[name], files)
        needs.append([entries[name] for name in wanted])
    _forget_bad_shards(list(entries.values()), files)

    unfinished = [entry for entry in entries.values() if not entry.reused and not entry.failures]
    for entry in unfinished:
        _save(entry, files)
    # The heaviest first, so that no worker is left with a long job at the end.
    jobs = sorted(_jobs(unfinished), key=lambda job: -job.weight)
    for position, results in runner.run("Preparing", jobs):
        job = jobs[position]
        for (_, folder), result in zip(job.tasks, results, strict=True):
            entry = entries[folder.name]
            if isinstance(result, str):
                entry.failures[job.rows.start] = f"{result} (split {job.split})"
                continue
            entry.manifest.add(result)
            if entry.manifest.is_whole:
                _save(entry, files)

    filled, failures = [], []
    for split, own in zip(splits, needs, strict=True):
        if problems := next((entry.failures for entry in own if entry.failures), None):
            error = PromptmixError(problems[min(problems)])
            failures.append(Failure(split.task, split.lazy.name, error))
            continue
        stored = [
            StoredSplit(e.folder, e.manifest, partial(remake_with, e.make, e.lazy)) for e in own
        ]
        audio = stored[1] if len(stored) > 1 else None
        filled.append(Filled(split, stored[0], audio, all(entry.reused for entry in own)))
    return filled, failures


def _wanted(lazy: LazySplit, text_only: bool) -> Iterator[tuple[str, tuple[Make, Label]]]:
    """The name of each entry that a split needs, with how it is made."""
    task, model = lazy.task, lazy.task.model.name or None
    if model and (folder := Path(model).expanduser()).exists():
        model = str(folder.resolve())
    made_by = digest(recipe(task, text_only=text_only))
    label = Label(task.name, lazy.name, made_by, model, task.model.prompt_format)
    if text_only:
        yield digest(made_by, lazy.data_fingerprint), (_make_text, label)
    else:
        yield lazy.fingerprint, (make_examples, label)
    if task.is_speech:
        from .audio import make_clips

        label = Label(f"{task.dataset.label} (audio)", lazy.name, AUDIO_RECIPE)
        yield audio_fingerprint(cast("SpeechRows", lazy.rows)), (make_clips, label)


def _make_text(lazy: LazySplit, batch: RowBatch) -> tuple[pa.Table, Counts]:
    examples = lazy.maker.make(batch, [*text_schema(lazy.task.prompt).names, CONVERSATION])
    return examples.table, Counts.of(examples)


def _open_entry(folder: Path, lazy: LazySplit, make: Make, label: Label, files: Files) -> _Entry:
    present = files.sizes(folder)
    manifest = EntryManifest.find(folder / MANIFEST, files) if MANIFEST in present else None
    if manifest and manifest.is_whole:
        return _Entry(folder, lazy, make, manifest, reused=True)
    if MANIFEST in present and not manifest:
        _log.warning("%s is damaged, and is made again.", files.place(folder / MANIFEST))
    entry = _Entry(folder, lazy, make, manifest or EntryManifest("store", label=label), False)
    try:
        lazy.maker  # noqa: B018 (a template that does not compile is reported once)
        if lazy.task.is_speech:
            from ..examples.kinds.speech import check_vocabulary

            check_vocabulary(lazy.task)
        entry.manifest.files = entry.manifest.files or dict.fromkeys(_shard_names(lazy, label))
    except (SourceError, TemplateError, VocabularyError) as error:
        entry.failures[0] = str(error)
    for name in entry.manifest.files:
        path = receipt_path(folder / name)
        if path.name in present and (receipt := EntryManifest.find(path, files)):
            entry.manifest.add(receipt)
    return entry


def _shard_names(lazy: LazySplit, label: Label) -> Iterator[str]:
    if label.recipe == AUDIO_RECIPE:
        from .audio import clip_ranges

        return map(shard_name, clip_ranges(cast("SpeechRows", lazy.rows)))
    return map(shard_name, row_ranges(lazy.rows))


def _forget_bad_shards(entries: list[_Entry], files: Files) -> None:
    listed = [
        (entry, name, shard_check("", entry.folder / name, file, files))
        for entry in entries
        for name, file in entry.manifest.files.items()
        if file
    ]
    verdicts = run_checks([check for *_, check in listed])
    for (entry, name, _), verdict in zip(listed, verdicts, strict=True):
        if verdict.is_bad:
            entry.reused = False
            if _is_read_only(entry, files):
                _log.warning("%s. It cannot be replaced here, and is made on demand.", verdict)
            else:
                _log.warning("%s, and is made again.", verdict)
                entry.manifest.files[name] = None


def _is_read_only(entry: _Entry, files: Files) -> bool:
    return files is LOCAL and entry.folder.exists() and not os.access(entry.folder, os.W_OK)


def _save(entry: _Entry, files: Files) -> None:
    """Once the entry is whole, also clears away the receipts and what killed runs left."""
    path, content = entry.folder / MANIFEST, entry.manifest.to_bytes()
    despite_sweeps(partial(files.update, path, content))
    if entry.manifest.is_whole and not _is_read_only(entry, files):
        receipts = {receipt_path(Path(name)).name for name in entry.manifest.files}
        names = files.sizes(entry.folder)
        spent = (name for name in names if name in receipts or name.endswith(PARTIAL_SUFFIX))
        files.remove(*(entry.folder / name for name in spent))


def _jobs(entries: list[_Entry]) -> Iterator[ShardJob]:
    groups = defaultdict[tuple[object, ...], list[_Entry]](list)
    for entry in entries:
        groups[entry.lazy.rows, entry.lazy.name, entry.make].append(entry)
    for group in groups.values():
        lazy, make = group[0].lazy, group[0].make
        lacking = defaultdict(list)
        for entry in group:
            for name in (name for name, file in entry.manifest.files.items() if not file):
                lacking[shard_rows(name)].append((entry.lazy.task, entry.folder))
        for rows, tasks in lacking.items():
            weight = max(1, len(rows)) * len(tasks) * (lazy.example_bytes + _BYTES_PER_EXAMPLE)
            yield ShardJob(lazy.name, lazy.rows.fingerprint, rows, tuple(tasks), make, weight)
