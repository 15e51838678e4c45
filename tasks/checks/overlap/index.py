"""The keys of the evaluation side, sorted and on disk, where all workers share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...jobs import Runner
from .keys import KEY, Kind, Words
from .sides import Piece, Split

# Of runs, and again of whole rows and texts. Past it, they are sampled.
MAX_KEYS = 2**22
_STOCK_SURROUNDINGS = 5
_STOCK_FEWEST_ROWS = 3


class Sample:
    """The keys whose hash starts with `halvings` zeros: as few zeros as keep it within bounds.

    Going by the hash keeps all copies of a key or none, whatever order they come in.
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
    # The number, on the whole evaluation side, of its split's first row.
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
    # One in so many keys is in the index.
    whole_stride: int
    run_stride: int

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each split's first row, and then the number of rows."""
        return self.column("starts")

    def __getstate__(self) -> dict[str, Any]:
        """Every job has the index, so it carries nothing that grows with the splits."""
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
    keys = keys[~_is_stock(keys, index)]
    for name in ("hash", "row", "kind"):
        np.save(folder / f"{name}.npy", keys[name])
    return index


def _is_stock(keys: np.ndarray, index: Index) -> np.ndarray:
    """Whether a key is boilerplate in its split: in many surroundings, or in most rows.

    A passage with many questions is neither, since its copies are one and the same text.
    """
    splits = index.split_of(keys["row"])
    opens_group = _changes(keys["hash"]) | _changes(splits)
    group = np.cumsum(opens_group) - 1
    rows = np.bincount(group, opens_group | _changes(keys["row"]))
    pairs = np.sort(group << 32 | keys["owner"])
    surroundings = np.bincount(pairs[_changes(pairs)] >> 32)
    in_most = (rows >= _STOCK_FEWEST_ROWS) & (2 * rows > np.diff(index.starts)[splits[opens_group]])
    stock = in_most | (surroundings >= _STOCK_SURROUNDINGS)
    return np.asarray(stock[group] & (keys["kind"] != Kind.ROW))


def _changes(values: np.ndarray) -> np.ndarray:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes
