"""Encodes words apart from their text, and says how far into a text the result is sure to hold.

If no piece and no normalisation rule spans a space, the only thing that the words before a word
hand to it is SentencePiece's running score, a float32. Rounding a sum of size M errs by at most
M * 2**-24. Within a word of n characters, the best segmentation makes k such sums and a rival at
most n, so the best one wins wherever its lead exceeds (n + k) * M * 2**-24.

A word therefore has a `cost`, at least what it adds to M, and a `limit`, the M up to which it is
safe. A text in which some word passes its limit has to go to SentencePiece whole.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from .lattice import LONGEST_WORD, Lattice, Segmentations
from .normalisation import NormalisationRules
from .trie import PieceTrie

TOKEN = np.dtype([("cost", "<u2"), ("limit", "<u2"), ("id", "<i4")])
"""A word's first token carries its cost, and its limit in units of LIMIT_UNIT."""
LIMIT_UNIT = 16

_Piece = ModelProto.SentencePiece
_SPACE = "▁"
_LARGEST = 0xFFFF
_NEVER_SAFE = np.array([(1, 0, 0)], TOKEN).tobytes()
_FLOAT32_ERROR = 2.0**-24
_LARGEST_ROUNDING = _LARGEST * LIMIT_UNIT * _FLOAT32_ERROR
# As in SentencePiece's unigram_model.cc, for a model without positive scores.
_UNKNOWN_PENALTY = np.float32(10)
_USER_DEFINED_SCORE = -0.1
# Few enough for a lattice to stay in the processor's cache.
_WORDS_PER_LATTICE = 4096


class WordEncoder:
    """Made by `word_encoder`, for the models that allow it."""

    def __init__(
        self,
        processor: SentencePieceProcessor,
        lattice: Lattice,
        separators: bytes,
        *,
        keeps_ascii: bool,
        byte_fallback: bool,
    ) -> None:
        self.separators = separators
        """The bytes at which a text may be cut into words. The space is one."""
        self._processor = processor
        self._lattice = lattice
        self._keeps_ascii = keeps_ascii
        self._byte_fallback = byte_fallback

    def encode(self, words: list[bytes]) -> list[bytes]:
        """An array of TOKEN for each word."""
        normalised = list(map(self._normalise, map(bytes.decode, words)))
        encoded = [b"" if word == "" else _NEVER_SAFE for word in normalised]
        usable = [i for i, word in enumerate(normalised) if word and len(word) <= LONGEST_WORD]
        for start in range(0, len(usable), _WORDS_PER_LATTICE):
            some = usable[start : start + _WORDS_PER_LATTICE]
            segmented = self._lattice.segment([normalised[i] or "" for i in some])
            for i, tokens in zip(some, self._tokens(segmented), strict=True):
                encoded[i] = tokens
        return encoded

    def _normalise(self, word: str) -> str | None:
        if self._keeps_ascii and word.isascii() and word.isprintable():
            return word and _SPACE + word
        if _SPACE in word:  # It may be stripped from the end of a text, but not of a word.
            return None
        return str(self._processor.normalize(word))

    def _tokens(self, segmented: Segmentations) -> list[bytes]:
        ids, words, scores, leads, lengths = segmented
        pieces = np.bincount(words)
        costs = np.ceil(pieces * _LARGEST_ROUNDING - scores)
        # The sum more than the bound needs covers its terms of second order.
        limits = leads / ((lengths + pieces + 1) * _FLOAT32_ERROR * LIMIT_UNIT)
        limits[costs > _LARGEST] = 0

        unknown = ids == self._processor.unk_id()
        if self._byte_fallback:
            limits[words[unknown]] = 0
        # A run of unknown characters is one token. No run spans words: each starts with a space.
        kept = np.flatnonzero(~(unknown & np.roll(unknown, 1)))
        bounds = np.concatenate([[0], np.cumsum(np.bincount(words[kept]))])
        tokens = np.zeros(len(kept), TOKEN)
        tokens["id"] = ids[kept]
        tokens["limit"] = _LARGEST
        tokens["limit"][bounds[:-1]] = np.minimum(limits, _LARGEST)
        tokens["cost"][bounds[:-1]] = np.minimum(costs, _LARGEST)
        data = tokens.tobytes()
        return [data[low:high] for low, high in pairwise((bounds * TOKEN.itemsize).tolist())]


def word_encoder(processor: SentencePieceProcessor) -> WordEncoder | None:
    """None for a model whose words cannot be encoded apart."""
    model = ModelProto.FromString(processor.serialized_model_proto())
    if not _is_unigram_with_a_space_before_each_word(model):
        return None
    pieces, types, scores = [], [], []
    for piece in model.pieces:
        pieces.append(piece.piece)
        types.append(piece.type)
        scores.append(piece.score)
    kinds = np.array(types)
    normal, user_defined = kinds == _Piece.NORMAL, kinds == _Piece.USER_DEFINED
    ids = np.flatnonzero(normal | user_defined)
    matchable = [pieces[id_] for id_ in ids.tolist()]
    inner_characters = "".join([piece[1:] for piece in matchable])
    rules = NormalisationRules(model.normalizer_spec.precompiled_charsmap)
    # User-defined pieces are matched before normalisation, so they can hold raw whitespace.
    protected = "".join(pieces[id_] for id_ in np.flatnonzero(user_defined))
    entangled = rules.bytes_in_longer_rules() | set(protected.encode())
    separators = bytes(
        byte
        for byte in b" \n\t\r"
        if byte not in entangled and processor.normalize(f"0{byte:c}0") == f"{_SPACE}0{_SPACE}0"
    )
    if (
        b" " not in separators
        or _SPACE not in matchable
        or _SPACE in inner_characters
        or rules.can_produce(_SPACE)
        or not normal.any()
        or max(scores) > 0
    ):
        return None
    table = np.where(user_defined, _USER_DEFINED_SCORE, scores)
    table[processor.unk_id()] = np.float32(table[normal].min()) - _UNKNOWN_PENALTY
    return WordEncoder(
        processor,
        Lattice(PieceTrie(matchable, ids), table, processor.unk_id()),
        separators,
        keeps_ascii=not rules.can_change_visible_ascii(),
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
