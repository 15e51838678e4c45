"""Rows as texts, each with its part in the example, and texts as hashes of words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from ...examples.exclusions import SourceSplit
from ...examples.words import plain_texts
from ...prompts.rows import RowBatch
from ...prompts.shapes.turns import SPELLINGS
from ...system.errors import SourceError

_BASE = 0x9E3779B97F4A7C15


class Part(IntEnum):
    PROMPT = 0
    OPTION = 1
    ANSWER = 2
    # Such as a system text, which many rows may share.
    ASIDE = 3


_PART_OF_ROLE = {
    spelling: {"user": Part.PROMPT, "system": Part.ASIDE}.get(role, Part.ANSWER)
    for role, spellings in SPELLINGS["roles"].items()
    for spelling in spellings
}
_ROLE_KEYS = frozenset(SPELLINGS["keys"]["role"])


class Words:
    """The words of some texts, which white space separates."""

    def __init__(self, texts: pa.Array) -> None:
        lists = pc.ascii_split_whitespace(texts)
        is_word = pc.greater(pc.binary_length(pieces := lists.flatten()), 0)
        words = pieces.filter(is_word).dictionary_encode()
        self.distinct: list[bytes] = words.dictionary.cast(pa.large_binary()).to_pylist()
        # For each word, its position in `distinct`, and its text.
        self.indices = words.indices.to_numpy()
        self.owners = pc.list_parent_indices(lists).filter(is_word).to_numpy()
        self.lengths = np.bincount(self.owners, minlength=len(texts))
        self._ends = self.lengths.cumsum()
        # A run's hash is a polynomial of its words', so two running sums give that of any run.
        hashes = np.array(list(map(xxh3_64_intdigest, self.distinct)), np.uint64)[self.indices]
        self._sums = np.zeros(len(hashes) + 1, np.uint64)
        np.cumsum(hashes * np.full(len(hashes), _BASE, np.uint64).cumprod(), out=self._sums[1:])
        self._scales = np.full(len(hashes) + 1, pow(_BASE, -1, 2**64), np.uint64).cumprod()
        self._left = self._ends[self.owners] - np.arange(len(hashes))

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Words":
        """Without their case and punctuation."""
        return cls(plain_texts(pa.array(texts, pa.large_string())))

    def whole(self) -> np.ndarray:
        """The hash of each text, which is that of the run of all its words."""
        starts = self._ends - self.lengths
        return np.asarray((self._sums[self._ends] - self._sums[starts]) * self._scales[starts])

    def runs(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The hash and the text of every run of so many words."""
        hashes = (self._sums[length:] - self._sums[:-length]) * self._scales[:-length]
        within = self._left[: len(hashes)] >= length
        return hashes[within], self.owners[: len(hashes)][within]


@dataclass
class RowTexts:
    numbers: range
    texts: list[str]
    # For each text, its row's place in `numbers`, and its `Part`.
    places: np.ndarray
    parts: np.ndarray

    @cached_property
    def words(self) -> Words:
        return Words.of(self.texts)

    def row_totals(self, values: np.ndarray) -> np.ndarray:
        """For each text, the sum of `values` over the texts of its row."""
        totals = np.zeros(len(self.numbers), values.dtype)
        np.add.at(totals, self.places, values)
        return np.asarray(totals[self.places])

    @cached_property
    def asks(self) -> np.ndarray:
        return np.array([text.rstrip().endswith(("?", "\uff1f")) for text in self.texts], bool)

    @cached_property
    def leans_on_passage(self) -> np.ndarray:
        """Questions such as "What is the main idea?", beside a statement of 5 words or more."""
        states = (self.parts == Part.PROMPT) & ~self.asks & (self.words.lengths >= 5)
        return np.asarray(self.asks & self.row_totals(states))

    @cached_property
    def is_main(self) -> np.ndarray:
        """The texts that identify their row: those with a third of the words of its prompt."""
        lengths = self.words.lengths * (self.parts == Part.PROMPT)
        is_large = (lengths > 0) & (3 * lengths >= self.row_totals(lengths))
        return np.asarray(is_large & ~self.leans_on_passage)


@dataclass(frozen=True, eq=False)
class Side(SourceSplit):
    """A split that is searched."""

    # The columns that are searched, in the prompt's order.
    parts: Mapping[str, Part]
    # Whether its dataset is one of those to check, and whether an evaluation mixture takes it.
    asked: bool
    scored: bool

    def read(self, numbers: range) -> RowTexts:
        texts, places, parts = list[str](), list[int](), list[Part]()
        # Unless the template names its options, they are what the prompt lists.
        lists = Part.PROMPT if Part.OPTION in self.parts.values() else Part.OPTION
        for place, row in compress(enumerate(self._values(numbers)), self.kept(numbers)):
            for name, part in self.parts.items():
                for text, own in _texts(row.get(name), part, self.columns[name], lists):
                    texts.append(text)
                    places.append(place)
                    parts.append(own)
        return RowTexts(numbers, texts, np.array(places, np.int64), np.array(parts, np.int8))

    def _values(self, numbers: range) -> list[dict[str, Any]]:
        try:
            table = self.rows.read(numbers.start, numbers.stop, self.parts)
            return RowBatch(table, numbers, self.rows.columns).written
        except SourceError:  # Making the example reports the bad row.
            half = len(numbers) // 2
            return self._values(numbers[:half]) + self._values(numbers[half:]) if half else [{}]


def _texts(value: Any, part: Part, numbers: bool, lists: Part) -> Iterator[tuple[str, Part]]:
    if isinstance(value, str) or (numbers and type(value) in (int, float)):
        yield str(value), part
    elif isinstance(value, dict):
        role = _PART_OF_ROLE.get(str(value.get("role") or value.get("from")).lower())
        for key, item in value.items():
            if role is None:
                yield from _texts(item, part, numbers, lists)
            elif key not in _ROLE_KEYS:
                # A turn's numbers are flags and weights.
                yield from _texts(item, part if part is Part.ASIDE else role, False, lists)
    elif isinstance(value, list | tuple):
        for item in value:
            is_item = part is Part.PROMPT and not isinstance(item, dict)
            yield from _texts(item, lists if is_item else part, numbers, lists)


def expanded(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position within some ranges, with the number of its range."""
    sizes = stops - starts
    owners = np.arange(len(sizes)).repeat(sizes)
    return np.arange(len(owners)) + (stops - sizes.cumsum())[owners], owners


def opens_group(*columns: np.ndarray) -> np.ndarray:
    """Whether each row of some sorted columns differs from the one before."""
    differs = np.logical_or.reduce([values[1:] != values[:-1] for values in columns])
    return np.append(True, differs)[: len(columns[0])]
