"""Finds evaluation prompts that training rows have in other words.

Two texts score the cosine of their words plus 0.7 times that of their numbers, each weighed by how
rare it is among the evaluation prompts. A rephrased problem keeps its numbers, mostly in order, so
pairs of neighbouring numbers count too. An embedding model judges the scores that are in doubt.
`scripts/benchmarks/overlap.py` says how the thresholds were set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

from ...system.randomness import scramble
from ...system.settings import packaged_table
from .sides import SPLIT_ROWS
from .texts import Part, RowTexts, Words, opens_group

# The score that is enough without a model.
BY_WORDS = 0.72
# With one, it judges scores from `DOUBTFUL` to `SURE`. The score plus its cosine must be `JUDGED`.
DOUBTFUL, SURE, JUDGED = 0.58, 0.8, 1.4
# Shorter texts are alike by chance, and longer ones are more than the model reads.
_FEWEST_WORDS, _MOST_WORDS = 8, 300
# A text that is so many times longer than a prompt only shares its numbers.
_MOST_GROWTH = 5
_NUMBERS_WEIGHT = 0.7
# Added to squared norms, so that sharing one number, or only a form's wording, says little.
_DAMPING = 2.0
# A smaller benchmark is scaled up to this, or every word of a prompt would look common.
_FEWEST_PROMPTS = 50
_STEM_BYTES = 5
# A term that more prompts have does not propose candidates, which bounds the work for a text.
_MOST_PROMPTS = 200
_TERM_BITS = 40
_NUMBERS = {word.encode(): b"%d" % value for word, value in packaged_table("numbers.toml").items()}


@dataclass(frozen=True)
class Candidate:
    # The ids of the two rows.
    row: int
    other: int
    score: float
    texts: tuple[str, str]


def prompts_of(rows: RowTexts, stride: int) -> list[tuple[int, str]]:
    """The texts by which one in `stride` of some evaluation rows is known, each with its row."""
    numbers, lengths = rows.numbers.start + rows.places, rows.words.lengths
    chosen = rows.is_main & (lengths >= _FEWEST_WORDS) & (lengths <= _MOST_WORDS)
    chosen &= numbers % stride == 0
    return [(int(numbers[at]), rows.texts[at]) for at in np.flatnonzero(chosen)]


class PromptIndex:
    def __init__(self, ids: Sequence[int], texts: Sequence[str]) -> None:
        # Equal prompts would look like common words.
        first = dict(zip(reversed(texts), reversed(ids), strict=True))
        self._texts, self._ids = list(first), np.array(list(first.values()), np.int64)
        words = Words.of(self._texts)
        self._lengths = words.lengths
        terms, owners = _terms(words, np.ones(len(first), bool))
        known, counts = np.unique(terms, return_counts=True)
        # The last entry stands for every term that no prompt has.
        self._terms, self._counts = np.append(known, 2**_TERM_BITS), np.append(counts, 0)
        self._vectors = self._weighed(terms, owners, len(first))
        rare = self._vectors.multiply(self._counts <= _MOST_PROMPTS)
        self._by_term = csr_array(rare.T)
        self._by_term.eliminate_zeros()

    def search(self, rows: RowTexts, wanted: np.ndarray, compared: np.ndarray) -> list[Candidate]:
        """The nearest prompt to each text of the `wanted` rows, in the `compared` splits."""
        lengths = rows.words.lengths
        are_long = wanted[rows.places] & (lengths >= _FEWEST_WORDS - 2)
        # An answer counts only under a bare prompt, such as "Write a problem."
        asks = are_long & (rows.parts == Part.PROMPT)
        chosen = asks | (are_long & (rows.parts == Part.ANSWER) & ~rows.row_totals(asks))
        vectors = self._weighed(*_terms(rows.words, chosen), len(lengths))
        near = vectors @ self._by_term
        near.data *= compared[self._ids // SPLIT_ROWS][near.indices]
        near.eliminate_zeros()
        texts = np.flatnonzero(sizes := np.diff(near.indptr))
        if not len(texts):
            return []
        highest = np.maximum.reduceat(near.data, near.indptr[texts]).repeat(sizes[texts])
        best = np.flatnonzero(near.data == highest)
        prompts = near.indices[best[np.searchsorted(best, near.indptr[texts])]]
        scores = vectors[texts].multiply(self._vectors[prompts]).sum(axis=1)
        numbers, keep = rows.numbers.start + rows.places[texts], scores >= DOUBTFUL
        keep &= lengths[texts] <= _MOST_GROWTH * self._lengths[prompts]
        return [
            Candidate(row, int(self._ids[prompt]), score, (rows.texts[text], self._texts[prompt]))
            for row, text, prompt, score in zip(
                *(each[keep].tolist() for each in (numbers, texts, prompts, scores)), strict=True
            )
        ]

    def _weighed(self, terms: np.ndarray, owners: np.ndarray, count: int) -> csr_array:
        columns = np.searchsorted(self._terms, terms)
        columns[self._terms[columns] != terms] = len(self._terms) - 1
        prompts, counts = max(len(self._texts), _FEWEST_PROMPTS), self._counts[columns]
        counts = counts + (counts - 1).clip(min=0) * (prompts / len(self._texts) - 1)
        rarity = np.log((prompts + 1) / (counts + 0.5))
        is_number = terms & 1
        squares, halves = np.where(is_number, rarity, rarity**2), 2 * owners + is_number
        norms = np.bincount(halves, squares)[halves] + _DAMPING
        weights = np.sqrt(squares / norms * np.where(is_number, _NUMBERS_WEIGHT, 1))
        return csr_array((weights, (owners, columns)), (count, len(self._terms)), np.float32)


def _terms(words: Words, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct terms of the `chosen` texts, and the text of each. Those of numbers are odd."""
    spelt = [_NUMBERS.get(word, word) for word in words.distinct]
    stems = [x.removesuffix(b"s")[:_STEM_BYTES] if x.isalpha() else x for x in spelt]
    indices, owners = words.indices[wanted := chosen[words.owners]], words.owners[wanted]
    hashes = np.array(list(map(xxh3_64_intdigest, stems)), np.uint64)[indices]
    is_number = np.array(list(map(bytes.isdigit, spelt)), bool)[indices]
    numbers, own = hashes[is_number], owners[is_number]
    pairs = (scramble(numbers[:-1]) + numbers[1:])[together := own[:-1] == own[1:]]
    shift = np.uint64(65 - _TERM_BITS)
    terms = [2 * (hashes >> shift), 2 * (numbers >> shift) + 1, 2 * (pairs >> shift) + 1]
    texts = np.concatenate([owners, own, own[1:][together]])
    both = np.sort(texts << _TERM_BITS | np.concatenate(terms).astype(np.int64))
    texts, distinct = np.divmod(both[opens_group(both)], 2**_TERM_BITS)
    return distinct, texts
