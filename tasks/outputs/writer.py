"""Brings an export or a cache up to date. Its manifest claims a file before the file is written.

Examples come from the store where it has them. The rest are first made into a scratch folder
under `out`: then a dataset is read once for all its templates, a large split uses every worker, and
each file can take its examples in an order of its own.
"""

import fnmatch
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from ..examples.planner import OpenedSplits, TaskSplit
from ..store.contents import contents_of
from ..store.filling import Filled, fill_entries
from ..store.stored_split import find_stored
from ..system.errors import SourceError, first_few, option
from ..system.files import LOCAL, PARTIAL_FILES
from ..system.jobs import Runner
from ..system.manifest import VERSIONS
from ..system.verifying import Check, find_bad
from .encoder import Encoder, FileJob, Target
from .folder import writing_in
from .outcome import Outcome, WrittenSplit
from .record import Provenance, SplitRecord
from .schemas import count_warnings

SCRATCH = Path(".promptmix-store", f"v{VERSIONS['store']}")
# Datasets are written in groups with about this much text, which bounds the scratch folder.
BYTES_AT_ONCE = 2**31
# An export's manifest holds every task, so saving it after each file would take quadratic time.
_SECONDS_BETWEEN_SAVES = 5

_Work = list[tuple[Target, SplitRecord, FileJob]]


def write_outputs(opened: OpenedSplits, encoder: Encoder, runner: Runner) -> Outcome:
    """Writes what is missing, stale or damaged. A URL has no lock."""
    if not opened.splits:
        return Outcome.of([], opened)
    writer, out = _Writer(encoder, runner, opened), encoder.files.local_path(encoder.out)
    with writing_in(out) if out else nullcontext():
        targets = writer.survey()
        for group in _groups(targets) if encoder.files is LOCAL else [targets]:
            writer.write(group)
        if out:
            # It may also hold what a killed run made for other tasks.
            LOCAL.remove_folder(out / SCRATCH.parent)

    failed = {(each.task.name, each.split) for each in opened.failures}
    written, counts = [], Counter[str]()
    for target in targets:
        for name, split in target.asked.items():
            if (target.task.name, name) not in failed:
                record, reused = target.current[name], name not in target.to_write
                fingerprint = record.provenance.fingerprint
                in_file = replace(record.counts, examples=record.examples)
                written.append(WrittenSplit.of(split, in_file, reused, fingerprint))
                counts += sum(map(Counter, record.files.values()), Counter())
    return Outcome.of(written, opened, writer.warnings + count_warnings(counts))


def _groups(targets: list[Target]) -> Iterator[list[Target]]:
    group, size = list[Target](), 0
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
    def __init__(self, encoder: Encoder, runner: Runner, opened: OpenedSplits) -> None:
        self._encoder, self._files, self._runner = encoder, encoder.files, runner
        self._opened, self.warnings = opened, list[str]()

    def survey(self) -> list[Target]:
        """Works out what each task needs, and refuses foreign files. It changes nothing."""
        targets, manifests = dict[str, Target](), {}
        for split in self._opened.splits:
            folder, path = self._encoder.locate(task := split.task)
            if path not in manifests:
                self._check_ours(path, is_ours=True)
                manifests[path] = self._encoder.open_manifest(path, self.warnings)
            target = targets.setdefault(task.name, Target(task, folder, path, manifests[path]))
            target.asked[split.lazy.name] = split

        checks, by_default = {}, defaultdict(list)
        for target in targets.values():
            self._refuse_foreign_files(target)
            for name, record in target.recorded.items():
                changes = self._changes(target, name)
                for default in (change for change in changes if change.startswith("default")):
                    by_default[default].append(f"{target.task.name} ({name})")
                if changes:
                    continue
                target.current[name] = record
                for file in record.files:
                    if entry := target.manifest.files.get(file):
                        path = target.manifest_path.parent / file
                        checks[target, name, file] = Check.of_file("", path, entry, self._files)
        for default, names in by_default.items():
            self.warnings.append(f"The {default} changed, which outdates {first_few(names)}.")
        for (target, name, file), verdict in find_bad(checks):
            target.manifest.files[file] = None
            fate = ", so it is written again" if name in target.asked else ""
            self.warnings.append(f"{verdict}{fate}.")

        for target in targets.values():
            whole = {name for name, x in target.current.items() if target.manifest.is_whole(x)}
            target.to_write = [name for name in target.asked if name not in whole]
            for name in target.current.keys() - whole - target.asked.keys():
                del target.current[name]
        return list(targets.values())

    def _refuse_foreign_files(self, target: Target) -> None:
        sizes, listed = self._files.sizes(target.folder), target.manifest.files
        for pattern in self._encoder.patterns(target):
            for name in fnmatch.filter(sizes, pattern):
                entry = listed.get(key := target.prefix + name)
                is_ours, path = key in listed, target.folder / name
                if entry and entry.size is not None and entry.size != sizes[name]:
                    # Damage may cut a file short, but does not make it longer.
                    is_ours = sizes[name] < entry.size and self._encoder.is_cut_short(target, path)
                self._check_ours(path, is_ours)

    def _check_ours(self, path: Path, is_ours: bool) -> None:
        if local := self._files.local_path(path):
            self._encoder.guard.check(local, is_ours)
        elif not is_ours:
            raise self._encoder.guard.refusal(self._files.place(path))

    def _changes(self, target: Target, name: str) -> list[str]:
        record, recipe = target.recorded[name], self._encoder.recipe
        now = Provenance.of(target.asked[name].lazy, recipe) if name in target.asked else None
        try:
            is_same = now and now.fingerprint == record.provenance.fingerprint
            changes = [] if is_same else record.provenance.changes(target.task, name, recipe)
        except SourceError:
            return ["data"]
        if now and not changes:
            # What the old defaults made is compared with the new ones only once.
            record.provenance = now
        return changes

    def write(self, targets: list[Target]) -> None:
        filled, scratch = self._examples_of([t.asked[name] for t in targets for name in t.to_write])
        failed = {failure.task.name for failure in self._opened.failures}
        work: _Work = []
        by_manifest = {}
        for target in targets:
            # A task that has nothing new to offer keeps what it has.
            if len(target.to_write) < len(target.asked) or target.task.name in filled:
                work += self._renew(target, filled[target.task.name], target.task.name in failed)
                by_manifest[target.manifest_path] = target
        for path, target in by_manifest.items():
            target.manifest.write(path, self._files)
        self._run(sorted(work, key=lambda each: -each[2].weight), by_manifest, failed)
        for folder in scratch:
            self._files.remove_folder(folder)

    def _examples_of(self, splits: list[TaskSplit]) -> tuple[dict[str, list[Filled]], set[Path]]:
        """The examples by task, and the scratch folders that hold some of them."""
        is_local, text_only = self._files is LOCAL, not self._encoder.schema.has_tokens
        by_task, missing = defaultdict(list), []
        for split in splits:
            if is_local and (found := _in_store(split, text_only)):
                by_task[split.task.name].append(found)
            else:
                missing.append(split)
        root = self._encoder.out / SCRATCH
        contents = partial(contents_of, text_only=text_only)
        made, failures = fill_entries(missing, root, self._runner, self._files, contents)
        self._opened.failures += failures
        for each in made:
            # A Beam worker cannot open the launcher's copy of the rows, to make a shard again.
            stored = each.stored if is_local else replace(each.stored, contents=None)
            by_task[each.split.task.name].append(each._replace(stored=stored))
        entries = (entry for each in made for entry in (each.stored, each.audio))
        return by_task, {entry.folder for entry in entries if entry is not None}

    def _renew(self, target: Target, filled: Sequence[Filled], failed: bool) -> _Work:
        """Records the splits to be, and deletes every file of ours that they do not keep."""
        listed, prefix, current = target.manifest.files, target.prefix, target.current
        removed = sorted(target.recorded.keys() - current.keys() - target.asked.keys())
        self.warnings += [
            f"{self._files.place(target.folder)}: removed the split {name}, which was not whole "
            f"and current. Write it again with {option('split', name)}."
            for name in removed
        ]
        work: _Work = []
        claimed = set()
        for each in filled:
            (jobs, layout), lazy = self._encoder.plan(each), each.split.lazy
            old = current.get(lazy.name)
            kept = old.files if old and old.layout == layout else {}
            provenance = Provenance.of(lazy, self._encoder.recipe)
            record = current[lazy.name] = SplitRecord(provenance, each.counts, {}, layout)
            for name, job in jobs.items():
                key = prefix + name
                record.files[key] = kept.get(key, {})
                if key not in kept or not listed.get(key):
                    claimed.add(key)
                    work += [(target, record, job)] if job else []
        changing = bool(target.to_write or removed or failed)
        target.manifest.tasks[target.key] = self._encoder.start(target, changing)

        sound = {name for record in current.values() for name in record.files} - claimed
        unwanted = {name for name in listed if name.startswith(prefix)} - sound
        present = self._files.sizes(target.folder)
        partial = fnmatch.filter(present, PARTIAL_FILES)
        names = [*partial, *(name for name in present if prefix + name in unwanted)]
        self._files.remove(*(target.folder / name for name in names))
        for name in unwanted:
            del listed[name]
        listed |= dict.fromkeys(claimed)
        return work

    def _run(self, work: _Work, unfinished: dict[Path, Target], failed: set[str]) -> None:
        """`unfinished` has a target of each manifest, by its path."""
        jobs_left = Counter(target.manifest_path for target, *_ in work)
        saved = dict.fromkeys(unfinished, time.monotonic())
        try:
            jobs = [job for *_, job in work]
            for position, (entry, stats) in self._runner.run(self._encoder.label, jobs):
                target, record, job = work[position]
                name, path = target.prefix + job.path.name, target.manifest_path
                target.manifest.files[name], record.files[name] = entry, stats
                jobs_left[path] -= 1
                if not jobs_left[path]:
                    del unfinished[path]
                    self.warnings += self._encoder.finish(target, target.task.name in failed)
                elif time.monotonic() - saved[path] > _SECONDS_BETWEEN_SAVES:
                    target.manifest.write(path, self._files)
                    saved[path] = time.monotonic()
        finally:
            for target in unfinished.values():
                self.warnings += self._encoder.finish(target, target.task.name in failed)


def _in_store(split: TaskSplit, text_only: bool) -> Filled | None:
    found = [find_stored(each.lazy, type(each)) for each in contents_of(split.lazy, text_only)]
    stored = [each for each in found if each is not None]
    return Filled(split, True, *stored) if len(stored) == len(found) else None
