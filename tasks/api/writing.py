"""`promptmix.prepare`, `export` and `cache`: examples written ahead of time."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..checks.gate import pass_gate
from ..errors import ExperimentError, UsageError, option, suggest
from ..examples.planner import OpenedSplits, open_splits
from ..experiment.files import experiment_by_default
from ..experiment.loading import load
from ..experiment.selection import select_tasks
from ..experiment.specs import Experiment, TaskSpec, refuse_speech
from ..extras import require_extra
from ..files import LOCAL
from ..jobs import LocalRunner, Runner
from ..outputs.folder import data_files, local_folder, writing_in
from ..outputs.outcome import Outcome, WrittenSplit
from ..outputs.writer import SCRATCH, write_outputs
from ..overwriting import OverwriteGuard
from ..registry.prefix import check_prefix
from ..store.prepare import fill_store

if TYPE_CHECKING:
    from ..experiment.loading import ExperimentLike
    from ..outputs.encoder import Encoder
    from ..outputs.schemas import SchemaName
    from ..vocabulary.spec import PromptFormat

_FORMATS = ("parquet", "jsonl")


def prepare(
    names: str | Sequence[str],
    experiment: ExperimentLike | None = None,
    *,
    split: str | None = None,
    workers: int | None = None,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
) -> Outcome:
    """Renders and tokenises tasks into the store, so that they are read faster.

    Args:
        names: Tasks, mixtures or globs.
        experiment: Anything that `load` takes. The default is that of the command line.
        split: By default all splits. Tasks that lack it are skipped.
        workers: The number of processes. By default one for each core.
        model: A Hugging Face model, whose tokenizer replaces the experiment's vocabulary.
        prompt_format: As in `stream`.

    Returns:
        Each split's counts. A broken source or template stops no other task, and is in `failures`.
    """
    loaded = _load(experiment).with_model(model, prompt_format)
    opened = _open(loaded, _select(loaded, names), split)
    filled, failures = fill_store(opened.splits, _local_runner(workers))
    written = [WrittenSplit.of(x.split, x.counts, x.reused, x.stored.fingerprint) for x in filled]
    warnings = dict.fromkeys(text for each in written for text in each.warnings())
    return Outcome(written, opened.failures + failures, opened.skipped, list(warnings))


def export(
    names: str | Sequence[str],
    experiment: ExperimentLike | None = None,
    *,
    out: str | os.PathLike[str],
    format: Literal["parquet", "jsonl"] = "parquet",
    schema: SchemaName | None = None,
    split: str | None = None,
    workers: int | None = None,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
) -> Outcome:
    """Writes tasks as Parquet or JSON Lines, for `datasets.load_dataset`.

    Args:
        names: Tasks, mixtures or globs.
        experiment: Anything that `load` takes. The default is that of the command line.
        out: A folder on this machine. Files in it that are current are kept.
        format: The kind of file. A folder holds only one kind.
        schema: The columns: `"p3"`, `"tokens"`, or as text `"messages"` or `"prompt-completion"`.
            The default is `"tokens"` for a decoder-only model, and otherwise `"p3"`.
        split: By default all splits. Tasks that lack it are skipped.
        workers: The number of processes. By default one for each core.
        model: A Hugging Face model, whose tokenizer replaces the experiment's vocabulary.
        prompt_format: As in `stream`.

    Returns:
        As `prepare` does.
    """
    from ..outputs.export import ExportEncoder
    from ..outputs.schemas import with_schema

    if format not in _FORMATS:
        raise UsageError(f"There is no {option('format', format)}. {suggest(format, _FORMATS)}")
    folder, runner = local_folder(out), _local_runner(workers)
    loaded, chosen, warnings = with_schema(
        _load(experiment), model, prompt_format, schema, lambda loaded: _select(loaded, names)
    )
    tasks = _select(loaded, names)
    refuse_speech(tasks, "an export", "Use `promptmix stream --out FILE.parquet`")
    guard = OverwriteGuard(data_files(loaded.datasets))
    encoder = ExportEncoder(folder, LOCAL, guard, chosen, format)
    encoder.open_manifest(encoder.manifest_path(tasks[0]), [])  # Before any download.
    opened = _open(loaded, tasks, split, text_only=encoder.text_only)
    outcome = _write(opened, encoder, runner, folder)
    return replace(outcome, warnings=warnings + outcome.warnings)


def cache(
    names: str | Sequence[str],
    experiment: ExperimentLike | None = None,
    *,
    out: str | os.PathLike[str],
    split: str | None = None,
    workers: int | None = None,
    beam: str | None = None,
    prefix: str = "",
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
) -> Outcome:
    """Writes tasks in seqio's cache format.

    Args:
        names: Tasks, mixtures or globs.
        experiment: Anything that `load` takes. The default is that of the command line.
        out: The folder to give seqio as its cache. Files in it that are current are kept.
        split: By default all splits. Tasks that lack it are skipped.
        workers: The number of processes. By default one for each core.
        beam: Runs on Apache Beam with these pipeline options. `out` may then be a URL.
        prefix: For tasks that are registered with this `prefix`.
        model: For tasks that are registered with this model's tokens.
        prompt_format: As in `stream`.

    Returns:
        As `prepare` does.
    """
    from ..outputs.seqio_cache import CacheEncoder

    try:
        check_prefix(prefix)
    except ExperimentError as error:
        raise UsageError(str(error)) from None
    if beam is not None and workers:
        raise UsageError(f"With {option('beam')}, set the workers in Beam's options.")
    loaded = _load(experiment).with_model(model, prompt_format)
    tasks, guard = _select(loaded, names), OverwriteGuard(data_files(loaded.datasets))
    if beam is None:
        encoder = CacheEncoder(local_folder(out), LOCAL, guard, prefix)
        return _write(_open(loaded, tasks, split), encoder, _local_runner(workers), encoder.out)

    require_extra("beam", option("beam"), "apache_beam")
    from ..outputs.beam.pipeline import BeamRunner

    refuse_speech(tasks, "a cache on Beam", "Cache it without Beam")
    folder = None if "://" in os.fspath(out) else local_folder(out)
    runner = BeamRunner.open(os.fspath(folder or out), beam, with_model=bool(loaded.model.name))
    encoder = CacheEncoder(Path(), runner.files, guard, prefix)
    return _write(_open(loaded, tasks, split), encoder, runner, folder)


def _load(experiment: ExperimentLike | None) -> Experiment:
    return load(experiment_by_default() if experiment is None else experiment)


def _select(experiment: Experiment, names: str | Sequence[str]) -> Sequence[TaskSpec]:
    return select_tasks(experiment, [names] if isinstance(names, str) else names)


def _local_runner(workers: int | None) -> LocalRunner:
    if workers is not None and workers < 1:
        raise UsageError(f"{option('workers', workers)} is too few. Give 1 or more.")
    return LocalRunner(workers)


def _open(
    experiment: Experiment, tasks: Sequence[TaskSpec], split: str | None, text_only: bool = False
) -> OpenedSplits:
    opened = open_splits(tasks, split)
    pass_gate(experiment, [each.lazy for each in opened.splits], text_only=text_only)
    return opened


def _write(opened: OpenedSplits, encoder: Encoder, runner: Runner, folder: Path | None) -> Outcome:
    """`folder` is None for a URL, which has no lock."""
    if not opened.splits:
        return Outcome([], opened.failures, opened.skipped, [])
    with writing_in(folder) if folder else nullcontext():
        outcome = write_outputs(opened, encoder, runner)
        if folder:
            # It may also hold what a killed run made for other tasks.
            LOCAL.remove_folder(folder / SCRATCH.parent)
    return outcome
