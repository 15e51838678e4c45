"""Encodes words on their own, and bounds how far into a text each result stays exact.

If no piece and no normalisation rule spans a space, the only thing that the words before a word
hand to it is SentencePiece's running score, a float32. Rounding a sum of size M errs by at most
M * 2**-24. Within a word of n characters, the best segmentation makes k such sums and a rival at
most n, so the best one wins wherever its lead exceeds (n + k) * M * 2**-24.

A word therefore has a `cost`, at least what it adds to M, and a `limit`, the M below which it is
safe. Past its limit, `Viterbi` segments it at the exact running score.
"""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from .lattice import LONGEST_WORD, Lattice
from .viterbi import Viterbi

LIMITS = np.concatenate([[0], np.geomspace(1, 2**20, 255)])
"""The limits that a word can have, so that one fits in a byte."""
UNKNOWN_COST = 0xFFFF
"""The cost of a word that has no ids yet, or costs this much or more. Its limit is 0."""

_Piece = ModelProto.SentencePiece
_SPACE = "▁"
_FLOAT32_ERROR = 2.0**-24
_LARGEST_ROUNDING = LIMITS[-1] * _FLOAT32_ERROR
# As in SentencePiece's unigram_model.cc, for a model without positive scores.
_UNKNOWN_PENALTY = np.float32(10)
_USER_DEFINED_SCORE = -0.1
# Few enough for a lattice to stay in the processor's cache.
_WORDS_PER_LATTICE = 4096
# SentencePiece's own sets of rules, none of which spans whitespace, joins ASCII or gives a `▁`.
_KNOWN_RULES = ("identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf")
_VISIBLE_ASCII = bytes(range(ord("!"), ord("~") + 1)).decode()


class EncodedWords(NamedTuple):
    ids: NDArray[np.int32]
    """The pieces of all the words, in order. Each unknown character is a piece."""
    counts: NDArray[np.uint8]
    costs: NDArray[np.uint16]
    limits: NDArray[np.uint8]
    """Indices into LIMITS."""


@dataclass(frozen=True)
class WordEncoder:
    """Made by `word_encoder`, for the models that allow it."""

    processor: SentencePieceProcessor
    separators: bytes
    """The bytes at which a text may be cut into words. The space is one."""
    unk_id: int
    viterbi: Viterbi
    lattice: Lattice
    largest_piece_cost: float
    keeps_ascii: bool
    byte_fallback: bool

    def encode(self, text: bytes) -> EncodedWords:
        """`text` has a space after each word."""
        normalised = map(self._normalise, text.decode().split(" ")[:-1])
        # A word that cannot be normalised alone is made too long, so that it is not cached.
        words = [_SPACE * (LONGEST_WORD + 1) if word is None else word for word in normalised]
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        usable = (lengths > 0) & (lengths <= LONGEST_WORD)
        places, words = np.flatnonzero(usable), list(compress(words, usable.tolist()))
        parts = [np.empty(0, np.int32)]
        counts = np.zeros(len(lengths), np.uint8)
        costs = np.where(lengths, UNKNOWN_COST, 0).astype(np.uint16)
        safe = np.full(len(lengths), np.inf)
        for start in range(0, len(words), _WORDS_PER_LATTICE):
            step = slice(start, start + _WORDS_PER_LATTICE)
            some = places[step]
            ids, owners, scores, leads = self.lattice.segment(words[step])
            parts.append(ids)
            counts[some] = pieces = np.bincount(owners)
            costs[some] = np.minimum(np.ceil(pieces * _LARGEST_ROUNDING - scores), UNKNOWN_COST)
            # The + 1 covers the bound's second-order terms.
            safe[some] = leads / ((lengths[some] + pieces + 1) * _FLOAT32_ERROR)
            if self.byte_fallback:
                safe[some[owners[ids == self.unk_id]]] = 0
        safe[costs == UNKNOWN_COST] = 0
        limits = np.searchsorted(LIMITS, safe, "right") - 1
        return EncodedWords(np.concatenate(parts), counts, costs, limits.astype(np.uint8))

    def largest_cost(self, word: str) -> int:
        """A looser bound, for a word with UNKNOWN_COST."""
        return math.ceil(len(self._normalise(word) or "") * self.largest_piece_cost)

    def encode_after(self, word: str, score: float) -> tuple[list[int], float] | None:
        """A word's ids at a running score, and the new score. None if only SentencePiece knows."""
        normalised = self._normalise(word)
        if normalised is None:
            return None
        ids, score = self.viterbi.segment(normalised, score)
        return None if self.byte_fallback and self.unk_id in ids else (ids, score)

    def _normalise(self, word: str) -> str | None:
        if self.keeps_ascii and word.isascii() and word.isprintable():
            return word and _SPACE + word
        if _SPACE in word:  # It may be stripped from the end of a text, but not of a word.
            return None
        return str(self.processor.normalize(word))


def word_encoder(processor: SentencePieceProcessor) -> WordEncoder | None:
    """A `WordEncoder`, or None if this model's words cannot be encoded separately."""
    model = ModelProto.FromString(processor.serialized_model_proto())
    if not _is_unigram_with_a_space_before_each_word(model):
        return None
    pieces, types = [each.piece for each in model.pieces], [each.type for each in model.pieces]
    scores = [each.score for each in model.pieces]
    kinds = np.array(types)
    normal, user_defined = kinds == _Piece.NORMAL, kinds == _Piece.USER_DEFINED
    ids = np.flatnonzero(normal | user_defined)
    matchable = [pieces[id_] for id_ in ids.tolist()]
    inner_characters = "".join([piece[1:] for piece in matchable])
    # User-defined pieces are matched before normalisation, so they can hold raw whitespace.
    protected = "".join(pieces[id_] for id_ in np.flatnonzero(user_defined)).encode()
    separators = bytes(
        byte
        for byte in b" \n\t\r"
        if byte not in protected and processor.normalize(f"0{byte:c}0") == f"{_SPACE}0{_SPACE}0"
    )
    if (
        b" " not in separators
        or _SPACE not in matchable
        or _SPACE in inner_characters
        or model.normalizer_spec.name not in _KNOWN_RULES
        or not normal.any()
        or max(scores) > 0
    ):
        return None
    table = np.where(user_defined, _USER_DEFINED_SCORE, scores)
    unk_id = processor.unk_id()
    table[unk_id] = np.float32(table[normal].min()) - _UNKNOWN_PENALTY
    return WordEncoder(
        processor,
        separators,
        unk_id,
        Viterbi(matchable, ids.tolist(), table, unk_id),
        Lattice(matchable, ids, table, unk_id),
        largest_piece_cost=float(_LARGEST_ROUNDING - table.min()),
        keeps_ascii=processor.normalize(_VISIBLE_ASCII) == _SPACE + _VISIBLE_ASCII,
        byte_fallback=model.trainer_spec.byte_fallback,
    )


def _is_unigram_with_a_space_before_each_word(model: Any) -> bool:
    return bool(
        model.trainer_spec.model_type == TrainerSpec.UNIGRAM
        and not model.trainer_spec.treat_whitespace_as_suffix
        and model.normalizer_spec.add_dummy_prefix
        and model.normalizer_spec.remove_extra_whitespaces
        and model.normalizer_spec.escape_whitespaces
    )
