"""Stops a read before its first example, if the examples would be wrong.

It runs a few of `check`'s families on the template's text, on whole columns, and on some rows: one
with each label, and a seeded sample. Only what they find refuses, never what they lack. A finding
that is a share, or that a further row could disprove, is first tried on a larger sample.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from ..examples.exclusions import require_evaluation_rows
from ..examples.fingerprints import digest, recipe
from ..examples.lazy import LazySplit
from ..examples.row_batches import sample_rows
from ..examples.text import Examples
from ..examples.words import texts_in
from ..experiment.specs import Experiment
from ..prompts.rows import RowBatch, read_batch
from ..system.errors import ExperimentError, SourceError, TemplateError
from ..system.home_cache import read_cached, record_path, try_write_cached
from ..system.randomness import derive_key
from ..vocabulary import Tokenizer, load_tokenizer
from .acceptance import mark_accepted, require_known_codes
from .batch import Batch
from .checked_split import CheckedSplit, SplitStats
from .draws import unshared_draws
from .dropped_rows import measure_dropped
from .findings import Finding
from .groups import misspelt_groups
from .label_order import label_order, measure_classes
from .label_range import labels_outside, measure_labels, rows_of_each_label
from .undefined import undefined_variables
from .variables import class_numbers, single_braces
from .verdicts import unclear_verdicts
from .vocabulary import (
    MOST_UNKNOWN,
    has_unknown_token,
    measure_unknown,
    unknown_characters,
    unwritable_targets,
)

# Raise this when the gate refuses more, so that the splits that passed are looked at again.
_VERSION = 4
# The most rows and bytes of the first sample, and of the one that settles a doubt.
_GLANCE, _CLOSER = (48, 2**17), (4096, 2**24)
# A sample with fewer examples says too little about a share.
_FEWEST_EXAMPLES = 16
# A smaller share of unknown characters cannot make 5% of the tokens, even at 25 characters each.
_RARE = 0.002
_SHOWN = 8


def pass_gate(
    experiment: Experiment,
    splits: Iterable[LazySplit],
    *,
    text_only: bool = False,
    excused: Collection[str] = (),
) -> None:
    """Raises `ExperimentError` if any of `splits` would give wrong examples.

    A source or template that fails is left to the reader, which has more to say about it. But
    training rows need the evaluation rows of every dataset whose label is not `excused`.
    """
    splits = list(dict.fromkeys(splits))
    for split in splits:
        if split.name == "train":
            require_evaluation_rows(split.task.dataset, excused)
    shown = (s.task for s in splits if s.task.prompt.shots and s.name != "train")
    splits += [LazySplit(task, "train") for task in shown if task.dataset.gated]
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


def gate_warnings(
    experiment: Experiment, split: LazySplit, *, text_only: bool = False
) -> list[str]:
    """What the gate would refuse the split for, for a command that only shows it."""
    faults = _unaccepted(experiment, _faults([split], text_only))
    return [f"{finding.code}: {finding.message} {finding.fix}" for finding in faults]


def _refusals(experiment: Experiment, splits: list[LazySplit], text_only: bool) -> list[Finding]:
    """Remembers the splits that pass, so that reading a store need not compile their templates."""
    first, accepted = splits[0], [(entry.code, entry.glob) for entry in experiment.accepted]
    key = (first.task.dataset.label, first.name, first.rows.fingerprint, accepted, text_only)
    path = record_path("gate", _VERSION, *key)
    passed = known if isinstance(known := read_cached(path), dict) else {}
    recipe_of = functools.partial(recipe, text_only=text_only)
    recipes = {s.task.name: digest(recipe_of(s.task), s.data_fingerprint) for s in splits}
    if not (new := [s for s in splits if passed.get(s.task.name) != recipes[s.task.name]]):
        return []
    refusals = _unaccepted(experiment, _faults(new, text_only))
    if not refusals:
        try_write_cached(path, passed | recipes)
    return refusals


def _unaccepted(experiment: Experiment, findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in mark_accepted(experiment, findings) if not finding.accepted]


def _faults(splits: list[LazySplit], text_only: bool) -> list[Finding]:
    """The errors in splits that share their rows. Each sample is read once for all."""
    rows, usable = splits[0].rows, {}
    for lazy in splits:
        with suppress(TemplateError):
            usable[lazy] = lazy.maker.renderer.names
    names = frozenset[str]().union(*usable.values())
    read = functools.cache(lambda numbers: read_batch(rows, numbers, names))

    @functools.cache
    def sample(most_rows: int, most_bytes: int) -> tuple[int, ...]:
        count = min(most_rows, 1 + most_bytes // rows.row_bytes)
        return tuple(sorted(sample_rows(rows, range(count), derive_key("gate")).tolist()))

    @functools.cache
    def lacks_characters(tokenizer: Tokenizer, numbers: tuple[int, ...]) -> bool:
        """Whether a column has so many unknown characters that its tokens are worth counting."""
        columns = (column.combine_chunks() for column in read(numbers).table)
        parts = (each for column in columns for each, _ in texts_in(column))
        texts = ("".join(each.drop_null().to_pylist()) for each in parts)
        return any(unknown_characters(tokenizer, t).total() > _RARE * len(t) for t in texts)

    def measured(lazy: LazySplit, numbers: tuple[int, ...]) -> CheckedSplit:
        checked = CheckedSplit(lazy, is_sampled=len(numbers) < len(rows))
        tokens = not text_only and has_unknown_token(tokenizer := load_tokenizer(lazy.task.tokens))
        if tokens and not unknown_characters(tokenizer, checked.reads.wording):
            tokens = lacks_characters(tokenizer, numbers)
        picks = lazy.task.prompt.has_choices or checked.reads.indices or rows.class_names
        if not (tokens or picks or lazy.name != "train"):
            return replace(checked, is_sampled=False)
        checked.stats.add(_measure(lazy, read(numbers), tokens))
        # The rows with each label would distort the share of unknown tokens.
        if labels := tuple(sorted(rows_of_each_label(checked).difference(numbers))):
            checked.stats.add(_measure(lazy, read(labels), with_tokens=False))
        return checked

    found: list[Finding] = []
    for lazy in usable:
        checked = measured(lazy, sample(*_GLANCE))
        if undefined := list(undefined_variables(checked)):
            found += undefined
            continue
        if checked.is_sampled and _is_in_doubt(checked):
            checked = measured(lazy, sample(*_CLOSER))
        found += (*single_braces(checked), *labels_outside(checked), *label_order(checked))
        found += (*class_numbers(checked), *unshared_draws(checked), *unclear_verdicts(checked))
        if not checked.is_sampled or checked.stats.examples >= _FEWEST_EXAMPLES:
            found += unwritable_targets(checked)
    return [finding for finding in found if finding.severity == "error"]


def _measure(lazy: LazySplit, source: RowBatch, with_tokens: bool) -> SplitStats:
    renderer = lazy.maker.renderer
    try:
        rendered = renderer.render(source)
    except TemplateError:
        failed = set(renderer.decide(source).failed)
        others = [place for place, row in enumerate(source.numbers) if row not in failed]
        return _measure(lazy, source.select(others), with_tokens) if failed else SplitStats()
    targets = pa.table({"targets_pretokenized": pa.array(rendered.targets, pa.string())})
    batch = Batch(lazy, source, Examples(targets, rendered), {})
    measure_labels(batch)
    measure_dropped(batch)
    batch.stats.tallies["unlabelled"] = batch.tally(~batch.labelled)
    measure_classes(batch)
    if with_tokens:
        encode = load_tokenizer(batch.task.tokens).encode_batch
        batch.columns["targets"] = encode(batch.texts("targets"), eos=True)
        measure_unknown(batch, "targets")
    return batch.stats


def _is_in_doubt(checked: CheckedSplit) -> bool:
    return (
        not checked.stats.examples
        or checked.stats.unknown_share > MOST_UNKNOWN / 5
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
    if experiment.argument:
        lines.append("If these examples are meant, say so in the experiment's TOML file:")
        lines.append("  [accept]")
        for code, names in accept.items():
            lines.append(f"  {code} = {json.dumps(names, ensure_ascii=False)}")
    else:
        lines.append(f'If these examples are meant, add "accept": {json.dumps(accept)}.')
    return "\n".join(lines)
