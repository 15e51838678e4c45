"""Compares training splits with evaluation splits, and reports what they share."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ...experiment.specs import DatasetSpec, ExcludedRows, Experiment
from ...jobs import Runner
from ..findings import Finding
from .index import Index, build_index
from .keys import RUN_WORDS, Kind, Words
from .scan import Matches, ScanJob
from .sides import Split, SplitList, find_sides


@dataclass
class Overlap:
    findings: list[Finding] = field(default_factory=list)
    # By dataset label, the training rows that overlap, even those that are left out already.
    left_out: dict[str, ExcludedRows] = field(default_factory=dict)


def find_overlap(
    experiment: Experiment, datasets: Collection[DatasetSpec], runner: Runner
) -> Overlap:
    """Compares each training split with each evaluation split, if either is of `datasets`."""
    sides = find_sides(experiment, {dataset.label for dataset in datasets})
    overlap = Overlap()
    trainings, evaluations = _partners(sides.training), _partners(sides.evaluation)
    for training in sides.training:
        partners = evaluations[training.asked]
        overlap.findings += (
            _same_split(training, partners.splits[at]) for at in partners.same_as(training)
        )
    if sides.absent:
        overlap.findings.append(_absent(sides.absent))
    searched = [split for split in sides.training if evaluations[split.asked].has_other_than(split)]
    if not searched:
        return overlap

    indexed = [split for split in sides.evaluation if trainings[split.asked].has_other_than(split)]
    with TemporaryDirectory(prefix="promptmix-overlap-") as folder:
        index = build_index(indexed, Path(folder), runner)
        found = _scan(searched, SplitList(indexed), index, runner)
    for training, matches in found.items():
        if rows := frozenset(matches.training_rows):
            overlap.left_out[training.dataset.label] = ExcludedRows(training.fingerprint, rows)
        for evaluation, shared in _by_split(matches.evaluation, indexed, index):
            scored = evaluation.dataset.label in sides.scored
            overlap.findings.append(_shared_text(training, evaluation, shared, scored))
    if index.run_stride > 1 or index.whole_stride > 1:
        overlap.findings.append(_sampled(index))
    return overlap


def _partners(side: list[Split]) -> dict[bool, SplitList]:
    """The splits to compare with: all of `side` if the other split was asked for (True).

    Otherwise (False), only those of `side` that were asked for.
    """
    return {True: SplitList(side), False: SplitList([split for split in side if split.asked])}


def _scan(
    searched: list[Split], indexed: SplitList, index: Index, runner: Runner
) -> dict[Split, Matches]:
    jobs, owners = [], []
    for training in searched:
        same, left_out = indexed.same_as(training), training.left_out()
        for piece in training.pieces():
            own = list(left_out.intersection(piece.numbers))
            jobs.append(ScanJob(piece, index, same, training.asked, own))
            owners.append(training)
    found = {training: Matches() for training in searched}
    for position, matches in runner.run("Searching training rows", jobs):
        found[owners[position]].add(matches)
    return found


def _by_split(
    matches: np.ndarray, indexed: list[Split], index: Index
) -> Iterator[tuple[Split, np.ndarray]]:
    """Groups `matches`, which are sorted by row, by split. Rows are renumbered within each."""
    positions, firsts = np.unique(index.split_of(matches["row"]), return_index=True)
    for position, shared in zip(positions.tolist(), np.split(matches, firsts)[1:], strict=True):
        shared["row"] -= int(index.starts[position])
        yield indexed[position], shared


def _same_split(training: Split, evaluation: Split) -> Finding:
    trained, scored = training.dataset.label, evaluation.dataset.label
    return Finding(
        code="dataset-overlap",
        severity="error",
        task=None,
        dataset=scored,
        split=evaluation.name,
        message=f"{scored} is evaluated on its {evaluation.name} split, which is the same data "
        f"that {trained} trains on.",
        count=evaluation.rows,
        example=training.dataset.source.origin(),
        fix=f"Give {scored} a validation split of other rows, or take it off one of the two sides.",
    )


def _shared_text(training: Split, evaluation: Split, shared: np.ndarray, scored: bool) -> Finding:
    whole, text, run = np.bincount(shared["kind"], minlength=len(Kind)).tolist()
    ways = {"the whole row": whole, "a whole field": text, f"a run of {RUN_WORDS} words": run}
    row, _, training_row, key = shared[np.argmin(shared["kind"])].tolist()
    rows = evaluation.dataset.source.open(evaluation.name)
    quoted = Words(rows.read(row, row + 1, evaluation.columns)).quote(key)
    return Finding(
        code="text-overlap",
        severity="error" if scored else "warning",
        task=None,
        dataset=evaluation.dataset.label,
        split=evaluation.name,
        message=f"The training rows of {training.dataset.label} hold text of {len(shared):,} of "
        f"the {evaluation.rows:,} {evaluation.name} rows of {evaluation.dataset.label} "
        f"({', '.join(f'{way}: {count:,}' for way, count in ways.items() if count)}).",
        count=len(shared),
        example=f"row {row} and training row {training_row}: {quoted}",
        fix='Run `promptmix check --leave-out FILE`, and add leave_out = "FILE" to the '
        "experiment's TOML file.",
    )


def _absent(splits: list[str]) -> Finding:
    return _incomplete(
        "Splits that are not on this machine were not searched for overlap.",
        count=len(splits),
        example=splits[0],
        fix="Download them with `promptmix fetch`, and check again.",
    )


def _sampled(index: Index) -> Finding:
    return _incomplete(
        "The evaluation side is too large to index whole, so some overlap may be missed.",
        count=int(index.starts[-1]),
        example=f"1 in {index.run_stride:,} runs of {RUN_WORDS} words and 1 in "
        f"{index.whole_stride:,} whole rows and fields were compared",
        fix="For a closer search, check fewer evaluation datasets at a time.",
    )


def _incomplete(message: str, count: int, example: str, fix: str) -> Finding:
    return Finding("overlap-incomplete", "note", None, None, None, message, count, example, fix)
