"""Brings an export's folder up to date. Its manifest lists only files that are whole."""

import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...errors import StoreError
from ...examples.fingerprints import FORMAT_VERSION, digest
from ...files import PARTIAL_SUFFIX
from ...jobs import Runner
from ...overwriting import OverwriteGuard
from ...store.prepare import Failure, Outcome, Prepared, empty_warnings
from ...store.shard_job import JobFailure
from ...store.shards import Counts, Shard
from ..checking import describe, is_bad, run_checks
from ..folder import writing_in
from ..provenance import Provenance
from ..schemas import Schema, spelled_warnings
from .card import card_features, write_card
from .file_job import ExportJob, Written
from .manifest import MANIFEST, ExportedSplit, ExportedTask, Manifest
from .verifying import split_check

# The manifest holds every task, so writing it after each file would take quadratic time.
_SECONDS_BETWEEN_MANIFESTS = 5
_TEXT_COUNTS = ("rows", "clipped", "fitted", "impossible", "unlabelled")


def write_export(
    outcome: Outcome,
    out: Path,
    file_format: str,
    schema: Schema,
    runner: Runner,
    guard: OverwriteGuard,
) -> Outcome:
    """Exports what `outcome` has prepared. In the result, `reused` refers to the export."""
    if not outcome.prepared:
        return outcome
    by_task: dict[str, list[Prepared]] = defaultdict(list)
    for prepared in outcome.prepared:
        by_task[prepared.task.name].append(prepared)

    with writing_in(out):
        manifest = open_manifest(out, file_format)
        guard.check(out / MANIFEST, is_ours=True)
        for name, splits in by_task.items():
            listed = manifest.tasks[name].splits if name in manifest.tasks else {}
            for split in {*listed, *(item.split for item in splits)}:
                file = manifest.file(name, split)
                size = listed[split].size if split in listed else None
                guard.check(out / file, file in manifest.pending or partial(_is_listed, size))
        for folder in (out, *(out / name for name in by_task)):
            for scratch in folder.glob(f".*{PARTIAL_SUFFIX}"):
                scratch.unlink()
        warnings = [
            text for splits in by_task.values() for text in _renew(manifest, splits, schema, out)
        ]
        warnings += _drop_damaged(manifest, by_task, out)
        items = [
            replace(item, reused=item.split in manifest.tasks[item.task.name].splits)
            for item in outcome.prepared
        ]
        new = [item for item in items if not item.reused]
        manifest.pending.extend(manifest.file(item.task.name, item.split) for item in new)
        manifest.write(out)
        try:
            failures = _write_files(new, manifest, schema, out, runner)
        finally:
            unlisted = set(manifest.pending) - manifest.checksums.keys()
            manifest.pending[:] = sorted(file for file in unlisted if (out / file).exists())
            manifest.write(out)
            warnings += write_card(manifest, out, guard)
    done, spelled = [], 0
    for item in items:
        if entry := manifest.tasks[item.task.name].splits.get(item.split):
            spelled += entry.counts.get("spelled", 0)
            done.append(item if schema.has_tokens else _counted(item, entry))
            if not schema.has_tokens:
                warnings += empty_warnings(item.task, item.split, done[-1].stored.counts)
    warnings = list(dict.fromkeys(outcome.warnings + warnings + spelled_warnings(spelled)))
    return replace(outcome, prepared=done, failures=outcome.failures + failures, warnings=warnings)


def _is_listed(size: int | None, path: Path) -> bool:
    """Damage may cut a file short, but does not make it longer."""
    return size is not None and path.stat().st_size <= size


def open_manifest(out: Path, file_format: str) -> Manifest:
    manifest = Manifest.read(out) or Manifest(file_format)
    if manifest.file_format != file_format:
        raise StoreError(
            f"{out} holds an export in {manifest.file_format}, and `datasets` reads one format "
            f"from a folder. Add --format {manifest.file_format}, or name another with --out."
        )
    return manifest


def _renew(manifest: Manifest, splits: list[Prepared], schema: Schema, out: Path) -> list[str]:
    """Keeps a task's current files, and removes its stale ones. Returns warnings."""
    task = splits[0].task
    wanted = {item.split: _fingerprint(item, schema) for item in splits}
    recipe = schema.recipe(task)
    new = ExportedTask(
        Provenance.of(task, recipe),
        task.tokens.name if schema.has_tokens else "",
        card_features(schema.types([task]), manifest.file_format),
        schema=schema.name,
        model=task.model.name,
    )
    old = manifest.tasks.get(task.name, new)
    warnings = []
    for split, entry in old.splits.items():
        if split in wanted:
            current = entry.fingerprint == wanted[split]
        else:
            current = old.provenance.is_current(task, split, entry.rows_fingerprint, recipe)
        if current:
            new.splits[split] = entry
            continue
        path = _remove(manifest, out, task.name, split)
        if split not in wanted:
            warnings.append(
                f"{path}: removed, as it was stale. Export it again with --split {split}."
            )
    manifest.tasks[task.name] = new
    return warnings


def _drop_damaged(manifest: Manifest, asked: dict[str, list[Prepared]], out: Path) -> list[str]:
    """Verifies the kept files of the `asked` tasks, and removes bad ones. Returns warnings."""
    kept = [(task, split) for task in asked for split in manifest.tasks[task].splits]
    verdicts = run_checks([split_check(manifest, out, *each) for each in kept])
    warnings = []
    for (task, split), verdict in zip(kept, verdicts, strict=True):
        if is_bad(verdict):
            del manifest.tasks[task].splits[split]
            _remove(manifest, out, task, split)
            if any(item.split == split for item in asked[task]):
                fate = "is written again."
            else:
                fate = f"is removed from the export. Export it again with --split {split}."
            warnings.append(f"{describe(verdict)}, so it {fate}")
    return warnings


def _remove(manifest: Manifest, out: Path, task: str, split: str) -> Path:
    file = manifest.file(task, split)
    manifest.checksums.pop(file, None)
    (out / file).unlink(missing_ok=True)
    return out / file


def _write_files(
    items: list[Prepared], manifest: Manifest, schema: Schema, out: Path, runner: Runner
) -> list[Failure]:
    jobs = [ExportJob(i, schema, out / manifest.file(i.task.name, i.split)) for i in items]
    jobs.sort(key=lambda job: -job.weight)
    written, failures = time.monotonic(), {}
    for position, result in runner.run("Exporting", jobs):
        item = jobs[position].item
        if isinstance(result, JobFailure):
            failures[position] = Failure(item.task, result.message)
        else:
            manifest.tasks[item.task.name].splits[item.split] = _entry(item, schema, result)
            manifest.checksums[manifest.file(item.task.name, item.split)] = result.checksum
        if time.monotonic() - written > _SECONDS_BETWEEN_MANIFESTS:
            manifest.write(out)
            written = time.monotonic()
    return [failures[position] for position in sorted(failures)]


def _fingerprint(item: Prepared, schema: Schema) -> str:
    """For `p3`, this equals the fingerprint of the examples in the store."""
    return digest(FORMAT_VERSION, schema.recipe(item.task), item.rows_fingerprint)


def _entry(item: Prepared, schema: Schema, written: Written) -> ExportedSplit:
    counts, twin = written.counts, item.task.score_eval
    more = {} if schema.has_tokens else {name: getattr(counts, name) for name in _TEXT_COUNTS}
    return ExportedSplit(
        fingerprint=_fingerprint(item, schema),
        rows_fingerprint=item.rows_fingerprint,
        size=written.size,
        examples=counts.twin_examples if twin else counts.examples,
        inputs_tokens=counts.twin_inputs_tokens if twin else counts.inputs_tokens,
        targets_tokens=counts.twin_targets_tokens if twin else counts.targets_tokens,
        dropped=counts.dropped,
        counts={name: n for name, n in (more | {"spelled": written.spelled}).items() if n},
    )


def _counted(item: Prepared, entry: ExportedSplit) -> Prepared:
    """Text has no store to keep its counts, so the manifest does."""
    examples = entry.counts.get("rows", 0) - sum(entry.dropped.values())
    counts = Counts(
        examples=examples, twin_examples=entry.examples, dropped=entry.dropped, **entry.counts
    )
    return replace(item, stored=replace(item.stored, shards=(Shard("", entry.size, counts),)))
