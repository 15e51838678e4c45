"""The hashes of the evaluation rows, sorted and saved to disk so that all workers share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...jobs import Runner
from .keys import KEY, Kind, Words
from .sides import Piece, Split

# The most 13-word runs to index, and separately the most whole rows and fields. Past this, one hash
# in 2, 4, 8 and so on is kept. Runs reach the limit first, so exact copies are still found.
MAX_KEYS = 2**22
_BOILERPLATE_CONTEXTS = 5
_BOILERPLATE_MIN_ROWS = 3


class Sample:
    """At most `bound` keys: those whose hash starts with `halvings` zero bits.

    `halvings` grows as needed. Sampling by hash keeps all copies of a key or none, in any order.
    """

    def __init__(self, bound: int) -> None:
        self.halvings = 0
        self.parts = [np.empty(0, KEY)]
        self._bound, self._size = bound, 0

    def add(self, keys: np.ndarray, halvings: int = 0) -> None:
        self.parts.append(self._thin(keys))
        self._size += len(self.parts[-1])
        while self.halvings < halvings or (self._size > self._bound and self.halvings < 64):
            self.halvings += 1
            self.parts = list(map(self._thin, self.parts))
            self._size = sum(map(len, self.parts))

    def _thin(self, keys: np.ndarray) -> np.ndarray:
        return keys[keys["hash"] < 2 ** (64 - self.halvings)] if self.halvings else keys


@dataclass(frozen=True)
class _KeysJob:
    piece: Piece
    # The number of its split's first row, counting through all evaluation splits.
    offset: int
    bound: int

    @property
    def weight(self) -> int:
        return len(self.piece.numbers)

    def run(self) -> tuple[Sample, Sample]:
        wholes, runs = Sample(self.bound), Sample(self.bound)
        for first, table in self.piece.batches():
            keys = Words(table).keys(self.offset + first, minor_texts=False)
            wholes.add(keys[keys["kind"] != Kind.RUN])
            runs.add(keys[keys["kind"] == Kind.RUN])
        return wholes, runs


@dataclass(frozen=True)
class Index:
    """Its rows are numbered through all evaluation splits."""

    folder: Path
    # The index has one in this many keys, for whole rows and fields, and for runs.
    whole_stride: int
    run_stride: int

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each split's first row, and then the number of rows."""
        return self.column("starts")

    def __getstate__(self) -> dict[str, Any]:
        """Every job gets the index, so leave out `starts`, which grows with the splits."""
        return {name: value for name, value in vars(self).items() if name != "starts"}

    def column(self, name: str) -> np.ndarray:
        """`hash`, `row` and `kind` have an entry for each key, and `asked` for each split."""
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def split_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1


def build_index(splits: Sequence[Split], folder: Path, runner: Runner) -> Index:
    starts = np.cumsum([0, *(split.rows for split in splits)])
    jobs = [
        _KeysJob(piece, int(start), MAX_KEYS)
        for split, start in zip(splits, starts, strict=False)
        for piece in split.pieces()
    ]
    wholes, runs = Sample(MAX_KEYS), Sample(MAX_KEYS)
    for _, samples in runner.run("Indexing evaluation rows", jobs):
        for total, sample in zip((wholes, runs), samples, strict=True):
            total.add(np.concatenate(sample.parts), sample.halvings)
    np.save(folder / "starts.npy", starts)
    np.save(folder / "asked.npy", np.array([split.asked for split in splits], bool))
    index = Index(folder, 2**wholes.halvings, 2**runs.halvings)
    keys = np.concatenate(wholes.parts + runs.parts)
    del wholes, runs
    keys = keys[np.lexsort((keys["row"], keys["hash"]))]
    keys = keys[~_is_boilerplate(keys, index)]
    for name in ("hash", "row", "kind"):
        np.save(folder / f"{name}.npy", keys[name])
    return index


def _is_boilerplate(keys: np.ndarray, index: Index) -> np.ndarray:
    """Whether each key is boilerplate in its evaluation split, and so no match.

    A field or run is boilerplate if it occurs in 5 different contexts (see `KEY`), or in most rows
    and at least 3. A passage that is repeated for several questions has only one context, itself.
    """
    splits = index.split_of(keys["row"])
    opens_group = _changes(keys["hash"]) | _changes(splits)
    group = np.cumsum(opens_group) - 1
    rows = np.bincount(group, opens_group | _changes(keys["row"]))
    pairs = np.sort(group << 32 | keys["context"])
    contexts = np.bincount(pairs[_changes(pairs)] >> 32)
    split_rows = np.diff(index.starts)[splits[opens_group]]
    in_most = (rows >= _BOILERPLATE_MIN_ROWS) & (2 * rows > split_rows)
    boilerplate = in_most | (contexts >= _BOILERPLATE_CONTEXTS)
    return np.asarray(boilerplate[group] & (keys["kind"] != Kind.ROW))


def _changes(values: np.ndarray) -> np.ndarray:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes
