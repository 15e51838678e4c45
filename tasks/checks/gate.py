"""Stops a read before its first example, if the examples would be wrong.

It runs a few of `check`'s families on the template's text, on whole columns, and on some rows: one
with each label, and a seeded sample. Only what they find refuses, never what they lack. A finding
that is a share, or that a further row could disprove, is first tried on a larger sample.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..errors import ExperimentError, SourceError, TemplateError
from ..examples.fingerprints import digest, recipe
from ..examples.lazy import LazySplit
from ..examples.planner import open_splits
from ..experiment.rates import task_rates
from ..experiment.specs import Experiment, MixtureSpec
from ..prompts.rows import RowBatch, match_columns
from ..randomness import derive_key, permute
from ..sources.records import recall, record_path, remember_if_possible
from ..vocabulary import load_tokenizer
from .acceptance import mark_accepted, require_known_codes
from .batch import Batch, SourceRows
from .checked_split import CheckedSplit
from .findings import Finding
from .groups import misspelt_groups
from .label_order import label_order, measure_classes
from .label_range import labels_outside, measure_labels, rows_of_each_label
from .stats import Tally
from .undefined import undefined_variables
from .uses import Use
from .variables import single_braces
from .vocabulary import (
    MOST_UNKNOWN,
    has_unknown_characters,
    has_unknown_token,
    measure_unknown,
    unknown_share,
    unwritable_targets,
)

# Raise this when the gate refuses more, so that the splits that passed are looked at again.
_VERSION = 1
# The most rows and bytes of the first sample, and of the one that settles a doubt.
_GLANCE, _CLOSER = (48, 2**17), (4096, 2**24)
# A sample with fewer examples says too little about a share.
_FEWEST_EXAMPLES = 16
_SHOWN = 8


def pass_gate(
    experiment: Experiment, splits: Iterable[LazySplit], *, text_only: bool = False
) -> None:
    """Raises `ExperimentError` if any of `splits` would give wrong examples.

    A source or template that fails is left to the reader, which has more to say about it.
    """
    splits = list(dict.fromkeys(splits))
    findings = list(misspelt_groups(experiment, [split.task for split in splits]))
    sharing_rows = defaultdict[tuple[str, str], list[LazySplit]](list)
    for split in splits:
        if split.task.dataset.gated:
            sharing_rows[split.task.dataset.label, split.name].append(split)
    for group in sharing_rows.values():
        with suppress(SourceError):
            findings += _refusals(experiment, group, text_only)
    if refusals := _unaccepted(experiment, findings):
        require_known_codes(experiment)  # A wrong one may be meant to accept these.
        raise ExperimentError(_explain(experiment, refusals))


def pass_mixture_gate(
    experiment: Experiment, mixture: MixtureSpec, split: str, *, text_only: bool = False
) -> None:
    """As `pass_gate`. It counts no rows, since a fault that drops them all makes a rate of 0."""
    if tasks := [task for task in mixture.tasks if task.dataset.gated]:
        rates = task_rates(mixture, lambda *_: 1)
        opened = open_splits([task for task in tasks if rates[task.name]], split)
        pass_gate(experiment, [each.lazy for each in opened.splits], text_only=text_only)


def gate_warnings(experiment: Experiment, split: LazySplit) -> list[str]:
    """What the gate would refuse the split for, for a command that only shows it."""
    faults = _unaccepted(experiment, _Sampler([split], text_only=False).faults())
    return [f"{finding.code}: {finding.message} {finding.fix}" for finding in faults]


def _refusals(experiment: Experiment, splits: list[LazySplit], text_only: bool) -> list[Finding]:
    """Remembers the splits that pass, so that reading a store need not compile their templates."""
    first, accepted = splits[0], [(entry.code, entry.glob) for entry in experiment.accepted]
    key = (first.task.dataset.label, first.name, first.rows.fingerprint, accepted, text_only)
    path = record_path("gate", _VERSION, *key)
    passed = known if isinstance(known := recall(path), dict) else {}
    recipes = {s.task.name: digest(recipe(s.task, text_only=text_only)) for s in splits}
    if not (new := [s for s in splits if passed.get(s.task.name) != recipes[s.task.name]]):
        return []
    refusals = _unaccepted(experiment, _Sampler(new, text_only).faults())
    if not refusals:
        remember_if_possible(path, passed | recipes)
    return refusals


def _unaccepted(experiment: Experiment, findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in mark_accepted(experiment, findings) if not finding.accepted]


class _Sampler:
    """Checks the tasks of one split. They share the rows that it reads."""

    def __init__(self, splits: list[LazySplit], text_only: bool) -> None:
        self._rows, self._text_only = splits[0].rows, text_only
        self._splits = []
        for lazy in splits:
            with suppress(TemplateError):
                self._splits.append((lazy, lazy.maker.renderer.names))
        names = frozenset[str]().union(*(names for _, names in self._splits))
        self._columns = match_columns(names, self._rows.columns)
        self._source = functools.cache(self._read)
        self._sample = functools.cache(self._draw)

    def faults(self) -> list[Finding]:
        found = (finding for lazy, _ in self._splits for finding in self._findings(lazy))
        return [finding for finding in found if finding.severity == "error"]

    def _findings(self, lazy: LazySplit) -> Iterator[Finding]:
        checked = self._measured(lazy, _GLANCE)
        if undefined := list(undefined_variables(checked)):
            yield from undefined
            return
        yield from single_braces(checked)
        if checked.is_sampled and _is_in_doubt(checked):
            checked = self._measured(lazy, _CLOSER)
        yield from labels_outside(checked)
        yield from label_order(checked)
        if not checked.is_sampled or checked.stats.examples >= _FEWEST_EXAMPLES:
            yield from unwritable_targets(checked)

    def _measured(self, lazy: LazySplit, size: tuple[int, int]) -> CheckedSplit:
        task, sample = lazy.task, self._sample(size)
        checked = CheckedSplit(
            task, lazy.name, Use(True, True), self._rows, is_sampled=len(sample) < len(self._rows)
        )
        reads_tokens = not self._text_only and has_unknown_token(load_tokenizer(task.tokens))
        if not (reads_tokens or task.prompt.has_choices or lazy.name != "train"):
            return replace(checked, is_sampled=False)
        # The rows with each label would distort a share, so they are measured apart.
        labels = tuple(sorted(rows_of_each_label(checked).difference(sample)))
        for numbers, with_tokens in ((sample, reads_tokens), (labels, False)):
            for batch in self._batches(lazy, numbers):
                checked.stats.add(_measure(batch, with_tokens).stats)
        return checked

    def _batches(self, lazy: LazySplit, numbers: tuple[int, ...]) -> Iterator[Batch]:
        """The examples of those rows, except the rows on which the template fails."""
        if not numbers:
            return
        source, columns = self._source(numbers), ["targets_pretokenized"]
        try:
            yield Batch(lazy, source, lazy.maker.make(source.batch, columns))
        except TemplateError:
            failing = [
                row.numbers[0]
                for row in source.batch.split([1] * len(numbers))
                if _fails(lazy, row)
            ]
            yield Batch(lazy, source, lazy.maker.make(source.without(failing), columns))

    def _draw(self, size: tuple[int, int]) -> tuple[int, ...]:
        most_rows, most_bytes = size
        count = min(len(self._rows), most_rows, 1 + most_bytes // self._rows.row_bytes)
        return tuple(
            sorted(permute(np.arange(count), len(self._rows), derive_key("gate")).tolist())
        )

    def _read(self, numbers: tuple[int, ...]) -> SourceRows:
        table = self._rows.take(numbers, self._columns.values())
        return SourceRows(self._rows, numbers, table, self._columns)


def _fails(lazy: LazySplit, row: RowBatch) -> bool:
    try:
        lazy.maker.render(row)
    except TemplateError:
        return True
    return False


def _measure(batch: Batch, with_tokens: bool) -> Batch:
    measure_labels(batch)
    if lost := batch.rendered.dropped_rows.get("unlabelled"):
        batch.stats.dropped["unlabelled"] = Tally(len(lost), lost[0])
    batch.note("unlabelled", ~batch.labelled)
    measure_classes(batch)
    if with_tokens:
        tokenizer = load_tokenizer(batch.task.tokens)
        if has_unknown_characters(tokenizer, batch.rendered.targets):
            batch.columns["targets"] = tokenizer.encode_batch(batch.texts("targets"), eos=True)
            measure_unknown(batch, "targets")
    return batch


def _is_in_doubt(checked: CheckedSplit) -> bool:
    return (
        not checked.stats.examples
        or unknown_share(checked.stats) > MOST_UNKNOWN / 5
        or any(finding.severity == "error" for finding in label_order(checked))
    )


def _explain(experiment: Experiment, refusals: Sequence[Finding]) -> str:
    # A fault that several splits have is told once.
    first: dict[tuple[str, str], Finding] = {}
    for finding in refusals:
        first.setdefault((finding.code, finding.task or finding.example), finding)
    lines, accept = ["The examples would be wrong, so none is read."], defaultdict(list)
    for (code, name), finding in list(first.items())[:_SHOWN]:
        subject = f" in {finding.task}, split {finding.split}" if finding.task else ""
        lines += [f"{code}{subject}: {finding.message}", f"  Fix: {finding.fix}"]
        accept[code].append(name)
    if (more := len(first) - _SHOWN) > 0:
        lines.append(f"There are {more:,} more. `{experiment.command('check')}` lists them.")
    lines += ["If these examples are meant, say so in the experiment's TOML file:", "  [accept]"]
    lines += (
        f"  {code} = {json.dumps(names, ensure_ascii=False)}" for code, names in accept.items()
    )
    return "\n".join(lines)
