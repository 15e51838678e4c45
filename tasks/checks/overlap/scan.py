"""Looks up training rows in the index of evaluation rows."""

from dataclasses import dataclass, field

import numpy as np

from .index import SPLIT_ROWS, Index
from .keys import TableWords
from .sides import SplitPiece

MATCH = np.dtype([("row", "u8"), ("kind", "u1"), ("training_row", "u4"), ("hash", "u8")])


@dataclass
class Matches:
    # The closest match for each evaluation row, among the training rows that are not left out.
    evaluation: np.ndarray = field(default_factory=lambda: np.empty(0, MATCH))
    # All training rows that overlap, even those that are left out already.
    training_rows: set[int] = field(default_factory=set)

    def add(self, other: "Matches") -> None:
        self.training_rows |= other.training_rows
        if len(other.evaluation):
            both = np.concatenate([self.evaluation, other.evaluation])
            both = both[np.lexsort([both[name] for name in ("training_row", "kind", "row")])]
            self.evaluation = both[np.unique(both["row"], return_index=True)[1]]


def search_piece(
    piece: SplitPiece, index: Index, same: list[int], asked: bool, left_out: list[int]
) -> Matches:
    """Skips the evaluation splits that are this `same` data, which `dataset-overlap` reports.

    If the user has not `asked` to check this dataset, it skips those not asked for either.
    """
    partners, matches = index.column("asked") | asked, Matches()
    partners[same] = False
    for first, table in piece.batches():
        matches.add(
            _look_up(TableWords(table).keys(first, minor_texts=True), index, partners, left_out)
        )
    return matches


def _look_up(keys: np.ndarray, index: Index, partners: np.ndarray, left_out: list[int]) -> Matches:
    known, rows = index.column("hash"), index.column("row")
    # Each hash is looked up once, so copies on both sides never multiply.
    hashes, which = np.unique(keys["hash"], return_inverse=True)
    firsts = np.searchsorted(known, hashes)
    counts = np.searchsorted(known, hashes, side="right") - firsts
    hit = np.arange(len(hashes)).repeat(counts)
    entries = np.arange(len(hit)) + (firsts - (np.cumsum(counts) - counts))[hit]
    compared = partners[rows[entries] // SPLIT_ROWS]
    hit, entries = hit[compared], entries[compared]

    overlapping = np.isin(which, hit, kind="table")
    which, training_rows = which[overlapping], keys["row"][overlapping]
    in_use = ~np.isin(training_rows, left_out)
    nowhere = np.iinfo(np.uint32).max
    first_use = np.full(len(hashes), nowhere, np.uint32)
    np.minimum.at(first_use, which[in_use], training_rows[in_use])

    found = np.empty(len(hit), MATCH)
    found["row"], found["kind"] = rows[entries], index.column("kind")[entries]
    found["training_row"], found["hash"] = first_use[hit], hashes[hit]
    used = found[found["training_row"] != nowhere]
    return Matches(used, set(np.unique(training_rows).tolist()))
