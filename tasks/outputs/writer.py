"""Brings an export or a cache up to date. Its manifest claims a file before the file is written.

Examples come from the store where it has them. The rest are first made into a scratch folder
under `out`: then a dataset is read once for all its templates, a large split uses every worker, and
each file can take its examples in an order of its own.
"""

import fnmatch
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from ..examples.planner import OpenedSplits
from ..prompts.shapes.turns import decoded
from ..store.contents import contents_of
from ..store.filling import Filled, fill_entries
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
from .tfrecords import has_valid_records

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
    writer, out = _Writer(encoder, runner, opened), encoder.files.place(encoder.out)
    with nullcontext() if "://" in out else writing_in(Path(out)):
        targets = writer.survey()
        for group in _groups(targets) if encoder.files is LOCAL else [targets]:
            writer.write(group)
        if "://" not in out:
            # It may also hold what a killed run made for other tasks.
            LOCAL.remove_folder(Path(out, SCRATCH.parent))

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
                self._encoder.guard.check(Path(self._files.place(path)), is_ours=True)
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
                entry, path = listed.get(key := target.prefix + name), target.folder / name
                self._encoder.guard.check(Path(place := self._files.place(path)), is_ours=True)
                is_ours = key in listed
                if entry and entry.size is not None and entry.size != sizes[name]:
                    # Damage may cut a file short, but does not make it longer.
                    with self._files.open(path) as file:
                        is_ours = sizes[name] < entry.size and _is_cut_short(name, file)
                if not is_ours:
                    raise self._encoder.guard.refusal(place)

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
        splits = [target.asked[name] for target in targets for name in target.to_write]
        scratch = self._encoder.out / SCRATCH
        contents = partial(contents_of, text_only=not self._encoder.schema.has_tokens)
        made, failures = fill_entries(splits, scratch, self._runner, self._files, contents)
        self._opened.failures += failures
        failed, filled = {each.task.name for each in self._opened.failures}, defaultdict(list)
        for each in made:
            filled[each.split.task.name].append(each)
        work: _Work = []
        by_manifest = {}
        for target in targets:
            # A task that has nothing new to offer keeps what it has.
            if len(target.to_write) < len(target.asked) or target.task.name in filled:
                work += self._renew(target, filled[target.task.name], target.task.name in failed)
                by_manifest[target.manifest_path] = target

        def save() -> float:
            for path, target in by_manifest.items():
                target.manifest.write(path, self._files)
            return time.monotonic()

        work.sort(key=lambda each: -each[2].weight)
        jobs, saved = [job for *_, job in work], save()
        try:
            for position, (entry, stats) in self._runner.run(self._encoder.label, jobs):
                target, record, job = work[position]
                name = target.prefix + job.path.name
                target.manifest.files[name], record.files[name] = entry, stats
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    saved = save()
        finally:
            for target in by_manifest.values():
                self.warnings += self._encoder.finish(target, target.task.name in failed)
        for stored in (stored for each in made for stored in (each.stored, each.audio)):
            if stored is not None and stored.folder.parent == scratch:
                self._files.remove_folder(stored.folder)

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


def _is_cut_short(name: str, file: BinaryIO) -> bool:
    """Whether a file starts as ours of this name do, and stops in the middle."""
    start, suffix = file.read(8), Path(name).suffix
    file.seek(0)
    if suffix == ".parquet":
        file.seek(max(4, file.seek(0, os.SEEK_END) - 4))
        return b"PAR1".startswith(start[:4]) and file.read() != b"PAR1"
    if suffix in (".json", ".jsonl"):
        last = file.read() if suffix == ".json" else b"".join(deque(file, maxlen=1))
        is_whole = isinstance(decoded(last.decode(errors="replace")), dict) or last.isspace()
        return start[:1] in b"{" and not is_whole
    # A TFRecord starts with its length, whose high bytes are zero.
    return not start or not (any(start[3:]) or has_valid_records(file))
