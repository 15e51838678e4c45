"""The sorted hashes of the evaluation rows, on disk so that all workers can search them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ...system.jobs import Call, Runner
from .keys import KEY, Kind, TableWords
from .sides import SourceSplit, SplitPiece

# The most 13-word runs to index, and separately the most whole rows and fields. Past this, one hash
# in 2, 4, 8 and so on is kept. Runs reach the limit first, so exact copies are still found.
MAX_KEYS = 2**22
_BOILERPLATE_CONTEXTS = 5
_BOILERPLATE_MIN_ROWS = 3
# In the index, a row's number is its split's position times this, plus its number in the split.
SPLIT_ROWS = 2**32
_MATCH = np.dtype([("row", "u8"), ("kind", "u1"), ("training_row", "u4"), ("hash", "u8")])


class _Sample:
    """At most `MAX_KEYS` keys: those whose hash starts with `halvings` zero bits.

    `halvings` grows as needed. Sampling by hash keeps all copies of a key or none, in any order.
    """

    def __init__(self) -> None:
        self.halvings, self._size = 0, 0
        self.parts = [np.empty(0, KEY)]

    def add(self, keys: np.ndarray) -> None:
        self.parts.append(self._thin(keys))
        self._size += len(self.parts[-1])
        while self._size > MAX_KEYS and self.halvings < 64:
            self.halvings += 1
            self.parts = list(map(self._thin, self.parts))
            self._size = sum(map(len, self.parts))

    def _thin(self, keys: np.ndarray) -> np.ndarray:
        return keys[keys["hash"] < 2 ** (64 - self.halvings)] if self.halvings else keys


@dataclass(frozen=True)
class Index:
    folder: Path
    # The index has one in this many keys, for whole rows and fields, and for runs.
    whole_stride: int
    run_stride: int

    def column(self, name: str) -> np.ndarray:
        """`hash`, `row` and `kind` have an entry for each key, and `asked` for each split."""
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))


def build_index(splits: Sequence[SourceSplit], folder: Path, runner: Runner) -> Index:
    jobs = [
        Call(partial(_keys_of, piece, position * SPLIT_ROWS), len(piece.numbers))
        for position, split in enumerate(splits)
        for piece in split.pieces()
    ]
    wholes, runs = _Sample(), _Sample()
    for _, parts in runner.run("Indexing evaluation rows", jobs):
        for keys in parts:
            wholes.add(keys[keys["kind"] != Kind.RUN])
            runs.add(keys[keys["kind"] == Kind.RUN])
    np.save(folder / "asked.npy", np.array([split.asked for split in splits], bool))
    index = Index(folder, 2**wholes.halvings, 2**runs.halvings)
    keys = np.concatenate(wholes.parts + runs.parts)
    del wholes, runs
    keys = keys[np.lexsort((keys["row"], keys["hash"]))]
    keys = keys[~_is_boilerplate(keys, np.array([len(split.rows) for split in splits]))]
    for name in ("hash", "row", "kind"):
        np.save(folder / f"{name}.npy", keys[name])
    return index


def _keys_of(piece: SplitPiece, offset: int) -> list[np.ndarray]:
    return [
        TableWords(table).keys(offset + row, minor_texts=False) for row, table in piece.batches()
    ]


def _is_boilerplate(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether each key is boilerplate in its evaluation split, and so no match.

    A field or run is boilerplate if it occurs in 5 different contexts (see `KEY`), or in most rows
    and at least 3. A passage that is repeated for several questions has only one context, itself.
    """
    splits = keys["row"] // SPLIT_ROWS
    opens_group = _changes(keys["hash"]) | _changes(splits)
    group = np.cumsum(opens_group) - 1
    rows = np.bincount(group, opens_group | _changes(keys["row"]))
    pairs = np.sort(group << 32 | keys["context"])
    contexts = np.bincount(pairs[_changes(pairs)] >> 32)
    in_most = (rows >= _BOILERPLATE_MIN_ROWS) & (2 * rows > sizes[splits[opens_group]])
    boilerplate = in_most | (contexts >= _BOILERPLATE_CONTEXTS)
    return np.asarray(boilerplate[group] & (keys["kind"] != Kind.ROW))


def _changes(values: np.ndarray) -> np.ndarray:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


@dataclass
class Matches:
    # The closest match for each evaluation row, among the training rows that are not left out.
    evaluation: np.ndarray = field(default_factory=lambda: np.empty(0, _MATCH))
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
        keys = TableWords(table).keys(first, minor_texts=True)
        matches.add(_look_up(keys, index, partners, left_out))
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

    found = np.empty(len(hit), _MATCH)
    found["row"], found["kind"] = rows[entries], index.column("kind")[entries]
    found["training_row"], found["hash"] = first_use[hit], hashes[hit]
    used = found[found["training_row"] != nowhere]
    return Matches(used, set(np.unique(training_rows).tolist()))
