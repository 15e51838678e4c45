"""Compares training splits with evaluation splits, and reports what they share."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ...experiment.specs import DatasetSpec, ExcludedRows, Experiment
from ...system.jobs import Call, Runner
from ..findings import Finding, error_if, finding
from .index import SPLIT_ROWS, Index, Matches, build_index, search_piece
from .keys import RUN_WORDS, Kind, TableWords
from .sides import SourceSplit, find_sides, same_data, worth_searching


@dataclass
class Overlap:
    findings: list[Finding] = field(default_factory=list)
    # By dataset label, the training rows that overlap, even those that are left out already.
    left_out: dict[str, ExcludedRows] = field(default_factory=dict)


def find_overlap(
    experiment: Experiment, datasets: Collection[DatasetSpec], runner: Runner
) -> Overlap:
    """Compares each training split with each evaluation split, if either is of `datasets`."""
    scored = {task.dataset.label for task in experiment.tasks_on_side(evaluation=True)}
    trainings, evaluations, absent = find_sides(experiment, {d.label for d in datasets}, scored)
    overlap = Overlap()
    for training, same in same_data(trainings, evaluations).items():
        overlap.findings += (_same_split(training, evaluations[at]) for at in same)
    if absent:
        message = "Splits that are not on this machine were not searched for overlap."
        overlap.findings.append(finding("overlap-incomplete", message, absent[0], len(absent)))
    if not (searched := worth_searching(trainings, evaluations)):
        return overlap

    indexed = worth_searching(evaluations, trainings)
    with TemporaryDirectory(prefix="promptmix-overlap-") as folder:
        index = build_index(indexed, Path(folder), runner)
        found = _scan(searched, indexed, index, runner)
    for training, matches in found.items():
        if rows := frozenset(matches.training_rows):
            overlap.left_out[training.dataset.label] = ExcludedRows(training.rows.fingerprint, rows)
        # The matches are sorted by row, and so by split.
        positions, firsts = np.unique(matches.evaluation["row"] // SPLIT_ROWS, return_index=True)
        for at, shared in zip(positions, np.split(matches.evaluation, firsts)[1:], strict=True):
            overlap.findings.append(_shared_text(training, indexed[at], shared, scored))
    if index.run_stride > 1 or index.whole_stride > 1:
        overlap.findings.append(_sampled(index, sum(len(split.rows) for split in indexed)))
    return overlap


def _scan(
    searched: list[SourceSplit], indexed: list[SourceSplit], index: Index, runner: Runner
) -> dict[SourceSplit, Matches]:
    jobs, owners = [], []
    for training, same in same_data(searched, indexed).items():
        for piece in training.pieces():
            left_out = list(training.left_out().intersection(piece.numbers))
            search = partial(search_piece, piece, index, same, training.asked, left_out)
            jobs.append(Call(search, len(piece.numbers)))
            owners.append(training)
    found = {training: Matches() for training in searched}
    for position, matches in runner.run("Searching training rows", jobs):
        found[owners[position]].add(matches)
    return found


def _same_split(training: SourceSplit, evaluation: SourceSplit) -> Finding:
    trained, scored = training.dataset.label, evaluation.dataset.label
    return finding(
        "dataset-overlap",
        f"{scored} is evaluated on its {evaluation.name} split, which is the same data that "
        f"{trained} trains on.",
        example=training.dataset.source.origin(),
        count=len(evaluation.rows),
        dataset=scored,
        split=evaluation.name,
        fix=f"Give {scored} a validation split of other rows, or take it off one of the two sides.",
    )


def _shared_text(
    training: SourceSplit, evaluation: SourceSplit, shared: np.ndarray, scored: set[str]
) -> Finding:
    whole, text, run = np.bincount(shared["kind"], minlength=len(Kind)).tolist()
    ways = {"the whole row": whole, "a whole field": text, f"a run of {RUN_WORDS} words": run}
    number, _, training_row, key = shared[np.argmin(shared["kind"])].tolist()
    row, label = number % SPLIT_ROWS, evaluation.dataset.label
    quoted = TableWords(evaluation.rows.read(row, row + 1, evaluation.columns)).quote(key)
    return finding(
        "text-overlap",
        f"The training rows of {training.dataset.label} hold text of {len(shared):,} of the "
        f"{len(evaluation.rows):,} {evaluation.name} rows of {label} "
        f"({', '.join(f'{way}: {count:,}' for way, count in ways.items() if count)}).",
        example=f"row {row} and training row {training_row}: {quoted}",
        count=len(shared),
        dataset=label,
        split=evaluation.name,
        severity=error_if(label in scored),
    )


def _sampled(index: Index, rows: int) -> Finding:
    return finding(
        "overlap-incomplete/sampled",
        "The evaluation side is too large to index whole, so some overlap may be missed.",
        example=f"1 in {index.run_stride:,} runs of {RUN_WORDS} words and 1 in "
        f"{index.whole_stride:,} whole rows and fields were compared",
        count=rows,
    )
