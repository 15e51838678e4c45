"""What each dataset would lose to which other, as findings and as a list of rows to leave out."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from ...examples.exclusions import evaluation_copies
from ...experiment.specs import ExcludedRows, Experiment
from ...system.errors import first_few
from ..findings import Finding, error_if, finding
from .copies import WAYS
from .search import Overlap
from .sides import SPLIT_ROWS
from .texts import Part, Side, opens_group

_PAIRS_SHOWN, _QUOTED_LENGTH, _COMPARED_WORDS = 3, 200, 2000


@dataclass(frozen=True)
class Pair:
    row: int
    text: str
    other_row: int
    other_text: str


@dataclass(frozen=True)
class Loss:
    """The training rows of a dataset that one search matched with one other split."""

    dataset: str
    # "copies", "rephrased" or "repeats".
    search: str
    other: str
    other_split: str
    rows: int
    of_rows: int
    # How many of `rows` are whole copies, which are left out already.
    dropped: int
    pairs: tuple[Pair, ...]

    @property
    def share(self) -> str:
        return f"{self.rows / self.of_rows:.1%}"


def rows_to_leave_out(overlap: Overlap) -> dict[str, ExcludedRows]:
    """By dataset label, all training rows that match, even those that are left out already."""
    found = {}
    for position, side in enumerate(overlap.sides.training):
        own = (_of_split(each, position, side)["row"] for each in overlap.matches.values())
        if rows := frozenset(np.concatenate([*own]).tolist()):
            found[side.dataset.label] = ExcludedRows(side.rows.fingerprint, rows)
    return found


def explain(
    overlap: Overlap, experiment: Experiment, asked: Collection[str]
) -> tuple[list[Finding], list[Loss]]:
    """For the pairs of splits that have a label in `asked`, without the rows that are listed."""
    sides, datasets = overlap.sides, {each.label: each for each in experiment.datasets}
    findings, losses = list[Finding](), []

    def is_wanted(*pair: Side) -> bool:
        return any(x.dataset.label in asked or not x.dataset.prompts for x in pair)

    for position, side in enumerate(sides.training):
        same = (sides.evaluation[at] for at in sides.same[position])
        findings += (_same_split(side, other) for other in same if is_wanted(side, other))
        side = replace(side, dataset=datasets[side.dataset.label])
        for search, matches in overlap.matches.items():
            matches = _of_split(matches, position, side)
            if search == "copies" and overlap.index:
                matches = overlap.index.with_rows(matches)
            splits = matches["other"] // SPLIT_ROWS
            for at in np.unique(splits).tolist():
                other = (sides.training if search == "repeats" else sides.evaluation)[at]
                if is_wanted(side, other):
                    losses.append(loss := _loss(search, side, other, matches[splits == at]))
                    findings.append(_finding(loss, other, matches[splits == at], overlap.method))
    return [*findings, *_incomplete(overlap)], losses


def _of_split(matches: np.ndarray, position: int, side: Side) -> np.ndarray:
    """Its matches, but for the rows that are held out, or that its dataset lists already."""
    start, stop = (bisect_left(matches["row"], at * SPLIT_ROWS) for at in (position, position + 1))
    own, gone = matches[start:stop].copy(), []
    own["row"] %= SPLIT_ROWS
    if len(own):
        gone = side.dataset.source.held_out_rows(len(side.rows)).tolist()
    if (listed := side.dataset.left_out) and listed.fingerprint == side.rows.fingerprint:
        gone += listed.rows
    return np.asarray(own[~np.isin(own["row"], gone)])


def _loss(search: str, side: Side, other: Side, matches: np.ndarray) -> Loss:
    closest = matches[np.lexsort((matches["way"], matches["row"]))]
    closest = closest[opens_group(closest["row"])]
    dropped = np.isin(closest["row"], evaluation_copies(side))
    shown = closest[np.lexsort((closest["way"], dropped))[:_PAIRS_SHOWN]].tolist()
    return Loss(
        dataset=side.dataset.label,
        search=search,
        other=other.dataset.label,
        other_split=other.name,
        rows=len(closest),
        of_rows=len(side.rows),
        dropped=int(dropped.sum()),
        pairs=tuple(_pair(side, row, other, match % SPLIT_ROWS) for row, match, _ in shown),
    )


def _pair(side: Side, row: int, other: Side, other_row: int) -> Pair:
    """Quotes both rows from their start, or from the longest text that they share if it is late."""
    words = []
    for split, number in ((side, row), (other, other_row)):
        read = split.read(range(number, number + 1))
        texts = (x for x, part in zip(read.texts, read.parts, strict=True) if part != Part.ASIDE)
        words.append(" ".join(texts).split()[:_COMPARED_WORDS])
    one, two = ([re.sub(r"\W", "", word.casefold()) for word in each] for each in words)
    *starts, _ = SequenceMatcher(None, one, two, autojunk=False).find_longest_match()
    quotes = []
    for own, start in zip(words, starts, strict=True):
        is_late = len(" ".join(own[:start])) > _QUOTED_LENGTH * 0.75
        text = " ".join(["...", *own[start:]] if is_late else own)
        quotes.append(text if len(text) <= _QUOTED_LENGTH else f"{text[:_QUOTED_LENGTH]}...")
    return Pair(row, quotes[0], other_row, quotes[1])


def _finding(loss: Loss, other: Side, matches: np.ndarray, method: str) -> Finding:
    first = loss.pairs[0]
    example = f"row {first.other_row} and training row {first.row}: {first.other_text}"
    if loss.search == "repeats":
        message = f"{loss.rows:,} of {loss.of_rows:,} rows repeat earlier rows of {loss.other}."
        found = finding("repeated-rows", message, example, loss.rows, dataset=loss.dataset)
        is_rare = 100 * loss.rows < loss.of_rows
        return replace(found, split="train", severity="note" if is_rare else found.severity)
    closest = matches[np.lexsort((matches["way"], matches["other"]))]
    counts = np.bincount(closest["way"][opens_group(closest["other"])]).tolist()
    rows = f"{sum(counts):,} of the {len(other.rows):,} {other.name} rows of {loss.other}"
    if loss.search == "rephrased":
        kind, held = "rephrased-overlap", f"{rows} in other words (by {method})"
    else:
        ways = ", ".join(f"{way}: {n:,}" for way, n in zip(WAYS, counts, strict=False) if n)
        kind, held = "text-overlap", f"text of {rows} ({ways})"
    message = f"The training rows of {loss.dataset} hold {held}."
    if loss.dropped:
        message += (
            f" Whole copies are left out of training: {loss.dropped:,} of {loss.rows:,} rows."
        )
    if loss.dropped == loss.rows and kind == "text-overlap":
        kind = "text-overlap/dropped"
    severity = error_if(kind == "text-overlap" and other.scored)
    return finding(
        kind, message, example, sum(counts), dataset=loss.other, split=other.name, severity=severity
    )


def _same_split(training: Side, evaluation: Side) -> Finding:
    trained, scored = training.dataset.label, evaluation.dataset.label
    return finding(
        "dataset-overlap",
        f"{scored} is evaluated on its {evaluation.name} split, which is the same data that "
        f"{trained} trains on.",
        example=training.dataset.source.origin(),
        count=len(evaluation.rows),
        dataset=scored,
        split=evaluation.name,
        fix=f"Give {scored} a validation split of other rows or a holdout, or take it off one of "
        "the two sides.",
    )


def _incomplete(overlap: Overlap) -> Iterator[Finding]:
    if absent := overlap.sides.absent:
        message = "Splits that are not on this machine were not searched for overlap."
        yield finding("overlap-incomplete", message, absent[0], len(absent))
    if sampled := {side: stride for side, stride in overlap.strides.items() if stride > 1}:
        message = "The evaluation side is too large to index whole, so some overlap may be missed."
        names = [f"{x.dataset.label} ({x.name}), 1 in {stride:,}" for x, stride in sampled.items()]
        rows = sum(len(side.rows) for side in sampled)
        yield finding("overlap-incomplete/sampled", message, first_few(names), rows)
