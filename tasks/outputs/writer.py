"""Brings an export or a cache up to date. Its manifest claims a file before the file is written.

Examples come from the store where it has them. The rest are first made into a scratch folder
under `out`: then a dataset is read once for all its templates, a large split uses every worker, and
each file can take its examples in an order of its own.
"""

import fnmatch
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..checksums import checksum
from ..errors import SourceError, option
from ..examples.planner import Failure, OpenedSplits, TaskSplit
from ..experiment.specs import TaskSpec
from ..files import LOCAL, PARTIAL_SUFFIX
from ..jobs import Runner
from ..manifest import VERSIONS, FileEntry
from ..store.filling import Filled, fill_entries
from ..store.stored_split import find_stored
from ..verifying import Check, run_checks
from .encoder import Encoder, FileJob
from .outcome import Outcome, WrittenSplit
from .record import OutputManifest, Provenance, SplitRecord, TaskRecord
from .schemas import spelled_warnings

if TYPE_CHECKING:
    from ..sources.speech_rows import SpeechRows

SCRATCH = Path(".promptmix-store", f"v{VERSIONS['store']}")
# Datasets are written in groups with about this much text, which bounds the scratch folder.
BYTES_AT_ONCE = 2**31
# An export's manifest holds every task, so saving it after each file would take quadratic time.
_SECONDS_BETWEEN_SAVES = 5


@dataclass
class _Target:
    """A task that was asked for, and its folder."""

    task: TaskSpec
    folder: Path
    manifest_path: Path
    manifest: OutputManifest
    asked: dict[str, TaskSplit] = field(default_factory=dict)
    # The recorded splits that are stale, and those that were asked for and must be written.
    stale: set[str] = field(default_factory=set)
    to_write: set[str] = field(default_factory=set)

    @property
    def key(self) -> str:
        return self.name_of(self.folder)

    @property
    def splits(self) -> dict[str, SplitRecord]:
        return self.manifest.tasks.get(self.key, TaskRecord()).splits

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.manifest_path.parent).as_posix()


def write_outputs(opened: OpenedSplits, encoder: Encoder, runner: Runner) -> Outcome:
    """Writes what is missing, stale or damaged. The caller holds the lock of a local folder."""
    writer = _Writer(encoder, runner, opened.failures)
    targets = writer.survey(opened.splits)
    for group in _groups(targets) if encoder.files is LOCAL else [targets]:
        writer.write(group)

    failed = {(each.task.name, each.split) for each in writer.failures}
    written, spelled = [], 0
    for target in targets:
        for name, split in target.asked.items():
            if (target.task.name, name) not in failed:
                record, reused = target.splits[name], name not in target.to_write
                fingerprint = record.provenance.fingerprint
                written.append(WrittenSplit.of(split, record.counts, reused, fingerprint))
                spelled += sum(stats.get("spelled", 0) for stats in record.files.values())
    warnings = [text for each in written for text in each.warnings()]
    warnings += writer.warnings + spelled_warnings(spelled)
    return Outcome(written, writer.failures, opened.skipped, list(dict.fromkeys(warnings)))


def _groups(targets: list[_Target]) -> Iterator[list[_Target]]:
    group, size = list[_Target](), 0
    for _, same in groupby(targets, lambda target: target.task.dataset):
        for target in same:
            group.append(target)
            splits = (target.asked[name].lazy for name in target.to_write)
            size += sum(len(lazy.rows) * lazy.example_bytes for lazy in splits)
        if size > BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    yield group


class _Writer:
    def __init__(self, encoder: Encoder, runner: Runner, failures: Sequence[Failure]) -> None:
        self._encoder, self._files, self._runner = encoder, encoder.files, runner
        self.failures, self.warnings = list(failures), list[str]()

    def survey(self, splits: Sequence[TaskSplit]) -> list[_Target]:
        """Works out what each task needs, and refuses foreign files. It changes nothing."""
        encoder, manifests, targets = self._encoder, {}, dict[str, _Target]()
        for split in splits:
            if (task := split.task).name not in targets:
                if (path := encoder.manifest_path(task)) not in manifests:
                    self._check_ours(path, is_ours=True)
                    manifests[path] = encoder.open_manifest(path, self.warnings)
                targets[task.name] = _Target(task, encoder.folder(task), path, manifests[path])
            targets[task.name].asked[split.lazy.name] = split
        for target in targets.values():
            self._refuse_foreign_files(target)
            target.stale = {name for name in target.splits if not self._is_current(target, name)}
        self._forget_bad_files(list(targets.values()))
        for target in targets.values():
            whole = {name for name, each in target.splits.items() if target.manifest.is_whole(each)}
            target.to_write = target.asked.keys() - (whole - target.stale)
            target.stale |= target.splits.keys() - whole - target.asked.keys()
        return list(targets.values())

    def _refuse_foreign_files(self, target: _Target) -> None:
        sizes, listed = self._files.sizes(target.folder), target.manifest.files
        for pattern in self._encoder.patterns({*target.asked, *target.splits}):
            for name in fnmatch.filter(sizes, pattern):
                entry = listed.get(key := target.name_of(target.folder / name))
                # Damage may cut a file short, but does not make it longer.
                has_grown = entry and entry.size is not None and sizes[name] > entry.size
                self._check_ours(target.folder / name, key in listed and not has_grown)

    def _check_ours(self, path: Path, is_ours: bool) -> None:
        if "://" not in (place := self._files.place(path)):
            self._encoder.guard.check(Path(place), is_ours)
        elif not is_ours:
            raise self._encoder.guard.refusal(place)

    def _is_current(self, target: _Target, name: str) -> bool:
        made, recipe = target.splits[name].provenance, self._encoder.recipe
        split = target.asked.get(name)
        if split and made.fingerprint == Provenance.of(split.lazy, recipe).fingerprint:
            return True
        try:
            return not made.changes(target.task, name, recipe)
        except SourceError:
            return False

    def _forget_bad_files(self, targets: list[_Target]) -> None:
        kept = [
            (target, split, name, Check.of_file("", folder / name, entry, self._files))
            for target in targets
            for folder in [target.manifest_path.parent]
            for split, record in target.splits.items()
            for name in (() if split in target.stale else record.files)
            if (entry := target.manifest.files.get(name))
        ]
        verdicts = run_checks([check for *_, check in kept])
        for (target, split, name, _), verdict in zip(kept, verdicts, strict=True):
            if verdict.is_bad:
                target.manifest.files[name] = None
                fate = ", so it is written again" if split in target.asked else ""
                self.warnings.append(f"{verdict}{fate}.")

    def write(self, targets: list[_Target]) -> None:
        wanted = [t.asked[name] for t in targets for name in t.asked if name in t.to_write]
        filled, scratch = self._examples_of(wanted)
        by_manifest = defaultdict[Path, list[_Target]](list)
        for target in targets:
            # A task that has nothing new to offer keeps what it has.
            if target.asked.keys() - target.to_write or target.task.name in filled:
                by_manifest[target.manifest_path].append(target)
        work = []
        for path, own in by_manifest.items():
            changing = any(t.to_write or t.stale or self._has_failed(t) for t in own)
            self._encoder.start(path, changing)
            work += [job for t in own for job in self._renew(t, filled.get(t.task.name, []))]
            self._save(own[0])
        self._run(sorted(work, key=lambda each: -each[2].weight), by_manifest)
        for folder in scratch:
            self._files.remove_folder(folder)

    def _examples_of(self, splits: list[TaskSplit]) -> tuple[dict[str, list[Filled]], set[Path]]:
        """The examples by task, and the scratch folders that hold some of them."""
        encoder, is_local = self._encoder, self._files is LOCAL
        found = [_in_store(each) if is_local and not encoder.text_only else None for each in splits]
        missing = [split for split, stored in zip(splits, found, strict=True) if not stored]
        made, failures = fill_entries(
            missing, encoder.out / SCRATCH, self._runner, self._files, text_only=encoder.text_only
        )
        self.failures += failures
        by_task = defaultdict(list)
        for each in [*filter(None, found), *made]:
            # A Beam worker cannot open the launcher's copy of the rows.
            stored = each.stored if is_local else replace(each.stored, remake=None)
            by_task[each.split.task.name].append(each._replace(stored=stored))
        entries = (entry for each in made for entry in (each.stored, each.audio))
        return by_task, {entry.folder for entry in entries if entry is not None}

    def _renew(self, target: _Target, filled: list[Filled]) -> list[tuple[_Target, str, FileJob]]:
        """Records the splits to be, and deletes every file of ours that they do not keep."""
        encoder, task, manifest = self._encoder, target.task, target.manifest
        own = {name for split in target.splits.values() for name in split.files}
        old = {name: split for name, split in target.splits.items() if name not in target.stale}
        self.warnings += [
            f"{self._files.place(target.folder)}: removed the split {name}, which was not whole "
            f"and current. Write it again with {option('split', name)}."
            for name in sorted(target.stale - target.asked.keys())
        ]
        manifest.tasks[target.key] = replace(encoder.describe(task), splits=dict(old))
        work, claimed = [], set()
        for each in filled:
            (jobs, layout), split = encoder.plan(each), each.split.lazy.name
            names = [target.name_of(job.path) for job in jobs]
            before = old[split].files if split in old and old[split].layout == layout else {}
            kept = {name: before[name] for name in before if manifest.files.get(name)}
            work += [(target, split, j) for j, n in zip(jobs, names, strict=True) if n not in kept]
            names += (target.name_of(target.folder / n) for n in encoder.notes(task, split, []))
            claimed |= set(names) - kept.keys()
            provenance = Provenance.of(each.split.lazy, encoder.recipe)
            files = {name: kept.get(name, {}) for name in names}
            target.splits[split] = SplitRecord(provenance, each.counts, files, layout)
        for split in target.asked.keys() & target.splits.keys():
            # What the old defaults made is compared with the new ones only once.
            record = target.splits[split]
            record.provenance = Provenance.of(target.asked[split].lazy, encoder.recipe)
            encoder.annotate(task, split, record)

        recorded = {name for split in target.splits.values() for name in split.files}
        present = [target.folder / name for name in self._files.sizes(target.folder)]
        own |= {name for name in map(target.name_of, present) if name in manifest.files}
        unwanted = (own - recorded) | (own & claimed)
        self._files.remove(
            *(p for p in present if target.name_of(p) in unwanted or p.match(f".*{PARTIAL_SUFFIX}"))
        )
        for name in unwanted:
            manifest.files.pop(name, None)
        manifest.files |= dict.fromkeys(claimed)
        for split in {each.split.lazy.name for each in filled} - {split for _, split, _ in work}:
            self._write_notes(target, split)
        return work

    def _run(
        self, work: list[tuple[_Target, str, FileJob]], by_manifest: dict[Path, list[_Target]]
    ) -> None:
        jobs_of_split = Counter((target.task.name, split) for target, split, _ in work)
        jobs_of_manifest = Counter(target.manifest_path for target, *_ in work)
        saved = dict.fromkeys(by_manifest, time.monotonic())
        try:
            jobs = [job for *_, job in work]
            for position, (entry, stats) in self._runner.run(self._encoder.label, jobs):
                target, split, job = work[position]
                target.manifest.files[name := target.name_of(job.path)] = entry
                target.splits[split].files[name] = stats
                jobs_of_split[target.task.name, split] -= 1
                jobs_of_manifest[path := target.manifest_path] -= 1
                if not jobs_of_split[target.task.name, split]:
                    self._write_notes(target, split)
                if not jobs_of_manifest[path]:
                    self._finish(by_manifest.pop(path))
                elif time.monotonic() - saved[path] > _SECONDS_BETWEEN_SAVES:
                    self._save(target)
                    saved[path] = time.monotonic()
        finally:
            for targets in by_manifest.values():
                self._finish(targets)

    def _write_notes(self, target: _Target, split: str) -> None:
        stats = list(filter(None, target.splits[split].files.values()))
        for name, text in self._encoder.notes(target.task, split, stats).items():
            self._files.update(path := target.folder / name, content := text.encode())
            target.manifest.files[target.name_of(path)] = FileEntry(len(content), checksum(content))

    def _has_failed(self, target: _Target) -> bool:
        return any(failure.task.name == target.task.name for failure in self.failures)

    def _save(self, target: _Target) -> None:
        self._files.update(target.manifest_path, target.manifest.to_bytes())

    def _finish(self, targets: list[_Target]) -> None:
        self._save(first := targets[0])
        complete = all(first.manifest.files.values()) and not any(map(self._has_failed, targets))
        self.warnings += self._encoder.finish(first.manifest_path, first.manifest, complete)


def _in_store(split: TaskSplit) -> Filled | None:
    if (stored := find_stored(split.lazy)) is None:
        return None
    if not split.task.is_speech:
        return Filled(split, stored)
    from ..store.audio import find_audio

    audio = find_audio(cast("SpeechRows", split.lazy.rows))
    return Filled(split, stored, audio.stored) if audio else None
