"""Brings an export's folder up to date. Its manifest lists only files that are whole."""

import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ...errors import StoreError
from ...files import PARTIAL_SUFFIX
from ...jobs import Runner
from ...store.prepare import Outcome, Prepared
from ..folder import has_size, writing_in
from ..provenance import Provenance
from .card import card_features, write_card
from .file_job import ExportJob, export_schema
from .manifest import ExportedSplit, ExportedTask, Manifest

# The manifest holds every task, so writing it after each file would take quadratic time.
_SECONDS_BETWEEN_MANIFESTS = 5


def write_export(outcome: Outcome, out: Path, file_format: str, runner: Runner) -> Outcome:
    """Exports what `outcome` has prepared. In the result, `reused` speaks of the export."""
    if not outcome.prepared:
        return outcome
    by_task: dict[str, list[Prepared]] = defaultdict(list)
    for prepared in outcome.prepared:
        by_task[prepared.task.name].append(prepared)

    with writing_in(out):
        manifest = open_manifest(out, file_format)
        for folder in (out, *(out / name for name in by_task)):
            for scratch in folder.glob(f".*{PARTIAL_SUFFIX}"):
                scratch.unlink()
        warnings = [text for splits in by_task.values() for text in _renew(manifest, splits, out)]
        items = [
            replace(item, reused=item.split in manifest.tasks[item.task.name].splits)
            for item in outcome.prepared
        ]
        manifest.write(out)
        try:
            _write_files([item for item in items if not item.reused], manifest, out, runner)
        finally:
            manifest.write(out)
            warnings += write_card(manifest, out)
    return replace(outcome, prepared=items, warnings=outcome.warnings + warnings)


def open_manifest(out: Path, file_format: str) -> Manifest:
    manifest = Manifest.read(out) or Manifest(file_format)
    if manifest.file_format != file_format:
        raise StoreError(
            f"{out} holds an export in {manifest.file_format}, and `datasets` reads one format "
            f"from a folder. Add --format {manifest.file_format}, or name another with --out."
        )
    return manifest


def _renew(manifest: Manifest, splits: list[Prepared], out: Path) -> list[str]:
    """Keeps those of one task's files that are whole and current. Returns warnings."""
    task = splits[0].task
    wanted = {item.split: item.stored.fingerprint for item in splits}
    new = ExportedTask(
        Provenance.of(task), task.vocabulary.name, card_features(export_schema(task))
    )
    old = manifest.tasks.get(task.name, new)
    warnings = []
    for split, entry in old.splits.items():
        path = out / manifest.file(task.name, split)
        if split in wanted:
            current = entry.fingerprint == wanted[split]
        else:
            current = old.provenance.is_current(task, split, entry.rows_fingerprint)
        if current and has_size(path, entry.size):
            new.splits[split] = entry
            continue
        path.unlink(missing_ok=True)
        if split not in wanted:
            warnings.append(
                f"{path}: removed, as it was stale or cut short. "
                f"Export it again with --split {split}."
            )
    manifest.tasks[task.name] = new
    return warnings


def _write_files(items: list[Prepared], manifest: Manifest, out: Path, runner: Runner) -> None:
    items = sorted(items, key=lambda item: -item.stored.counts.inputs_tokens)
    jobs = [
        ExportJob(item.task, item.stored, out / manifest.file(item.task.name, item.split))
        for item in items
    ]
    written = time.monotonic()
    for position, size in runner.run("Exporting", jobs):
        item = items[position]
        manifest.tasks[item.task.name].splits[item.split] = _entry(item, size)
        if time.monotonic() - written > _SECONDS_BETWEEN_MANIFESTS:
            manifest.write(out)
            written = time.monotonic()


def _entry(item: Prepared, size: int) -> ExportedSplit:
    counts, twin = item.stored.counts, item.task.score_eval
    return ExportedSplit(
        fingerprint=item.stored.fingerprint,
        rows_fingerprint=item.rows_fingerprint,
        size=size,
        examples=counts.twin_examples if twin else counts.examples,
        inputs_tokens=counts.twin_inputs_tokens if twin else counts.inputs_tokens,
        targets_tokens=counts.twin_targets_tokens if twin else counts.targets_tokens,
        dropped=counts.dropped,
    )
