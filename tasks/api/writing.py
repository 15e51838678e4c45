"""`promptmix.prepare`, `export` and `cache`: examples written ahead of time."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from ..checks.gate import pass_gate
from ..examples.kinds import refuse_attachments
from ..examples.limits import given_limits
from ..examples.planner import OpenedSplits, open_splits
from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_tasks
from ..experiment.specs import Experiment, TaskSpec
from ..outputs.folder import data_files, local_folder
from ..outputs.outcome import Outcome, WrittenSplit
from ..outputs.record import RECORD
from ..outputs.schemas import P3, SchemaName, with_schema
from ..outputs.writer import write_outputs
from ..registry.prefix import check_prefix
from ..store.contents import contents_of
from ..store.filling import fill_store
from ..store.lengths import lengths_only_at
from ..system.errors import ExperimentError, UsageError, option
from ..system.extras import require_extra
from ..system.files import LOCAL
from ..system.jobs import LocalRunner
from ..system.option_types import Names, PathLike, Positive, listed
from ..system.overwriting import OverwriteGuard
from ..vocabulary.spec import PromptFormat
from .command import command, open_experiment


@command
def prepare(
    names: Names,
    experiment: ExperimentLike | None = None,
    *,
    split: str | None = None,
    workers: Positive | None = None,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    lengths_only: bool = False,
    length: Positive | None = None,
) -> Outcome:
    """Renders and tokenises tasks into the store, so that they are read faster.

    Args:
        names: Tasks, mixtures or globs of either.
        experiment: Anything that `load` takes. [default: as on the command line]
        split: Work on this split only. [default: all]
        lengths_only: Keep only each example's length, which lets each shard of `batches` make
            only its own rows.
        length: With `lengths_only`, the length at which a decoder-only model will be trained.
            [default: any length, but every shard then makes the examples that are too long]
        workers: Processes to use. The result is the same for any number. [default: all cores]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]

    Returns:
        Each split's counts. A broken source or template stops no other task, and is in `failures`.
    """
    loaded = open_experiment(experiment, model, prompt_format)
    if length and not lengths_only:
        raise UsageError(f"Stored examples are uncut. Add {option('lengths_only', True)}.")
    limits = given_limits(loaded.model, None, None, length)
    opened = open_splits(select_tasks(loaded, listed(names)), split)
    # What is stored goes stale if evaluation rows that cannot be read now turn out to have copies.
    every = [dataset.label for dataset in loaded.datasets]
    pass_gate(loaded, [each.lazy for each in opened.splits], excused=every)
    contents = lengths_only_at(limits) if lengths_only else contents_of
    filled, failures = fill_store(opened.splits, contents, LocalRunner(workers))
    opened.failures += failures
    written = [WrittenSplit.of(x.split, x.counts, x.reused, x.stored.fingerprint) for x in filled]
    return Outcome.of(written, opened)


@command
def export(
    names: Names,
    experiment: ExperimentLike | None = None,
    *,
    out: PathLike,
    format: Literal["parquet", "jsonl"] = "parquet",
    schema: SchemaName | None = None,
    split: str | None = None,
    workers: Positive | None = None,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    length: Positive | None = None,
) -> Outcome:
    """Writes tasks as Parquet or JSON Lines, for `datasets.load_dataset`.

    Args:
        names: Tasks, mixtures or globs of either.
        experiment: Anything that `load` takes. [default: as on the command line]
        out: A folder on this machine. Files in it that are current are kept.
        format: The kind of file. A folder holds only one kind.
        schema: The columns. p3 has text and token ids, as the P3 dataset does. messages (chat
            turns), prompt-completion, preference (for DPO) and prompt-only (for RL) are text, and
            need no model. tokens has a decoder-only model's ids and labels. [default: tokens for a
            decoder-only model, or else p3]
        split: Work on this split only. [default: all]
        workers: Processes to use. The result is the same for any number. [default: all cores]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]
        length: For the schema tokens, fit each example in this many tokens, as training does. One
            that cannot fit is left out. [default: no limit]

    Returns:
        As `prepare` does.
    """
    from ..outputs.export import ExportEncoder

    folder, runner = local_folder(out), LocalRunner(workers)
    loaded, chosen, warnings = with_schema(
        open_experiment(experiment),
        model,
        prompt_format,
        schema,
        lambda loaded: select_tasks(loaded, listed(names)),
        length,
    )
    tasks = select_tasks(loaded, listed(names))
    refuse_attachments(tasks, "an export", "Write a .parquet file with `promptmix stream`")
    guard = OverwriteGuard(data_files(loaded.datasets))
    encoder = ExportEncoder(folder, LOCAL, guard, chosen, format)
    encoder.open_manifest(folder / RECORD, [])  # Before any download.
    opened = _open(loaded, tasks, split, text_only=not chosen.has_tokens)
    outcome = write_outputs(opened, encoder, runner)
    return replace(outcome, warnings=warnings + outcome.warnings)


@command
def cache(
    names: Names,
    experiment: ExperimentLike | None = None,
    *,
    out: PathLike,
    split: str | None = None,
    workers: Positive | None = None,
    beam: str | None = None,
    prefix: str = "",
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
) -> Outcome:
    """Writes tasks in seqio's cache format.

    Args:
        names: Tasks, mixtures or globs of either.
        experiment: Anything that `load` takes. [default: as on the command line]
        out: The folder to give seqio as its cache. Files in it that are current are kept.
        split: Work on this split only. [default: all]
        workers: Processes to use. The result is the same for any number. [default: all cores]
        beam: Run on Apache Beam with these pipeline options. `out` may then be a URL.
        prefix: For tasks that are registered with this prefix. [default: none]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]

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
    loaded = open_experiment(experiment, model, prompt_format)
    tasks, guard = select_tasks(loaded, listed(names)), OverwriteGuard(data_files(loaded.datasets))
    if beam is None:
        encoder = CacheEncoder(local_folder(out), LOCAL, guard, P3(), prefix)
        return write_outputs(_open(loaded, tasks, split), encoder, LocalRunner(workers))

    require_extra("beam", option("beam"), "apache_beam")
    from ..outputs.beam.pipeline import BeamRunner

    refuse_attachments(tasks, "a cache on Beam", "Cache it without Beam")
    place = os.fspath(out if "://" in os.fspath(out) else local_folder(out))
    runner = BeamRunner(place, beam, tasks[0].tokens)
    encoder = CacheEncoder(Path(), runner.files, guard, P3(), prefix)
    return write_outputs(_open(loaded, tasks, split), encoder, runner)


def _open(
    experiment: Experiment, tasks: Sequence[TaskSpec], split: str | None, text_only: bool = False
) -> OpenedSplits:
    opened = open_splits(tasks, split)
    # These fail the command anyway, and its next run writes again what their mending changes.
    broken = [each.task.dataset.label for each in opened.failures]
    pass_gate(experiment, [x.lazy for x in opened.splits], text_only=text_only, excused=broken)
    return opened
