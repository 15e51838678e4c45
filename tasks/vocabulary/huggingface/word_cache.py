r"""An exact short cut for byte-level BPE: each word is encoded once.

A text's ids are those of its parts wherever every stage of the tokenizer ends a piece, whatever
lies on either side. `allows_word_cache` makes sure that this is so at two kinds of place:

- Around an added token that is matched before normalisation. `tokenizers` cuts these out first,
  leftmost and longest, and the later stages see each piece alone.
- Before a space that follows anything but whitespace. No added token spans such a place. NFC
  joins nothing across a space. In the patterns below, a match has a space only at its start or
  among whitespace, nothing looks behind, and the one look ahead comes after whitespace.

BPE then works on each pre-token alone.
"""

import re
from array import array
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..repeats import cache_for_repeats

if TYPE_CHECKING:
    import pyarrow as pa

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
# The alternatives of the patterns of Llama 3, Qwen, GLM, OLMo, Phi-4, gpt-oss and Mistral's tekken.
_WORDS = (
    rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+",
    rf"{_CONTRACTIONS}|{_LEAD}[\p{{L}}\p{{M}}]+",
    *(
        f"{_LEAD}{_UPPER}*{_LOWER}+{end}|{_LEAD}{_UPPER}+{_LOWER}*{end}"
        for end in ("", f"{_CONTRACTIONS}?")
    ),
)
PATTERNS = tuple(
    rf"{words}|{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n{slash}]*|{_SPACES}"
    for words in _WORDS
    for digits in (r"\p{N}", r"\p{N}{1,3}")
    for marks in ("", r"\p{M}")
    for slash in ("", "/")
)
# Python's whitespace has all of Unicode's. Old releases of Unicode had U+180E too.
_CUT = re.compile(r" (?<=[^\s\u180e] )")
# In every pattern these letters are one pre-token, which can go straight to the model.
_SIMPLE = re.compile(r'( ?)([A-Z]+[a-z]*|[a-z]+)([.,;:!?)"]*)')
_SPACE_BYTE = "\u0120"
_LONGEST_KEPT = 128
_MOST_KEPT = 2**19
_LONGEST_SENTENCE = 1024
_MOST_SENTENCES = 2**16
ID_BYTES = 4


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the leftmost and longest, as group 1."""
    longest_first = sorted(tokens, key=lambda token: (-len(token), token))
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def allows_word_cache(rules: dict[str, Any]) -> bool:
    """`rules` are the JSON of a `tokenizers.Tokenizer`."""
    model, stage = rules["model"], rules["pre_tokenizer"] or {"type": None}
    *first, last = stage.get("pretokenizers") or [stage]
    splits = [each for each in first if each["type"] != "Digits"]
    return bool(
        model["type"] == "BPE"
        and not model.get("dropout")
        and rules["normalizer"] in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []})
        and last["type"] == "ByteLevel"
        and not last["add_prefix_space"]
        and (splits or last["use_regex"])
        and all(map(_is_known_split, splits))
        and not any(
            each["lstrip"] or each["rstrip"] or each["single_word"] or _CUT.search(each["content"])
            for each in rules["added_tokens"]
        )
    )


def _is_known_split(stage: dict[str, Any]) -> bool:
    # These patterns match every character, so the two behaviours are the same.
    return (
        stage["type"] == "Split"
        and stage["pattern"].get("Regex") in PATTERNS
        and (stage["behavior"], stage["invert"]) in (("Isolated", False), ("Removed", True))
    )


def _find_cuts(text: np.ndarray) -> np.ndarray:
    """For each byte of UTF-8 and for the end, whether it is surely at a cut."""
    is_cut = np.append(text == ord(" "), False)
    # Whitespace is a byte up to the space, or two from C2, or three from E1, E2 or E3.
    is_cut[1:] &= text > ord(" ")
    is_cut[2:] &= text[:-1] != 0xC2
    is_cut[3:] &= (text[:-2] < 0xE1) | (text[:-2] > 0xE3)
    return is_cut


class _Memo(dict[str, bytes]):
    def __init__(
        self, compute: Callable[[str], bytes], longest: int = _LONGEST_KEPT, most: int = _MOST_KEPT
    ) -> None:
        self._compute, self._longest, self._most = compute, longest, most

    def __missing__(self, text: str) -> bytes:
        ids = self._compute(text)
        if len(text) <= self._longest:
            if len(self) >= self._most:
                self.clear()
            self[text] = ids
        return ids


class WordCache:
    """Ids are bytes of int32, which join much faster than lists."""

    def __init__(self, tokenizer: Any, rules: dict[str, Any]) -> None:
        self._tokenizer, self._model, added = tokenizer, tokenizer.model, rules["added_tokens"]
        self._any_added = any_of(each["content"] for each in added).search
        early = any_of(each["content"] for each in added if not each["normalized"])
        # The added tokens of a text, and the pieces between them.
        self.pieces: Callable[[str], list[str]] = early.split
        self._first = _Memo(self._encode_word)
        self._later = _Memo(lambda word: self._first[f" {word}"])
        self.ids_of_piece: Callable[[str], bytes] = _Memo(self._join_piece).__getitem__

    def encode_batch(self, texts: "pa.StringArray") -> "pa.ListArray":
        """Cuts all the texts at once, and looks up each distinct word once."""
        import pyarrow as pa

        texts = pa.concat_arrays(getattr(texts, "chunks", [texts])).cast(pa.large_string())
        _, offsets, content = texts.buffers()
        rows = np.frombuffer(offsets, np.int64, len(texts) + 1)
        is_cut = _find_cuts(np.frombuffer(content, np.uint8, rows[-1]))
        is_cut[rows] = True
        cuts = np.flatnonzero(is_cut)
        words = pa.LargeStringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), content)
        distinct = words.dictionary_encode()
        known = list(map(self._first.__getitem__, distinct.dictionary.to_pylist()))
        _, ends, ids = pa.array(known, pa.large_binary()).take(distinct.indices).buffers()
        bounds = np.frombuffer(ends, np.int64, len(cuts))[np.searchsorted(cuts, rows)] // ID_BYTES
        return pa.ListArray.from_arrays(bounds, np.frombuffer(ids, np.int32, bounds[-1]))

    def word_around(self, piece: str, place: int) -> tuple[int, int]:
        """The nearest cuts before and after a place."""
        start = piece.rfind(" ", 0, place + 1)
        while start > 0 and not _CUT.match(piece, start):
            start = piece.rfind(" ", 0, start)
        following = _CUT.search(piece, place + 1)
        return max(start, 0), following.start() if following else len(piece)

    def _encode_word(self, word: str) -> bytes:
        simple = _SIMPLE.fullmatch(word)
        if not simple or self._any_added(word):
            if word not in (pieces := self.pieces(word)):
                return b"".join(map(self._first.__getitem__, pieces))
            return array("i", self._tokenizer.encode(word).ids).tobytes()
        space, letters, marks = simple.groups()
        if marks:
            return (self._later if space else self._first)[letters] + self._first[marks]
        tokens = self._model.tokenize(word.replace(" ", _SPACE_BYTE))
        return array("i", [token.id for token in tokens]).tobytes()

    def _join_piece(self, piece: str) -> bytes:
        """Encodes a piece. If a row's text repeats in several templates, it is cached by sentence.

        The row's text is assumed to be the longest line. Its first and last words are left out,
        since they may be joined to the template's own text.
        """
        if (sentences := cache_for_repeats(self, self._sentence_memo)) is None:
            return self._join_words(piece)
        line = max(piece.split("\n"), key=len).strip()
        offset = piece.find(line)
        start, stop = offset + line.find(" "), offset + line.rfind(" ")
        if not (start < stop and _CUT.match(piece, start) and _CUT.match(piece, stop)):
            return self._join_words(piece)
        *earlier, last = piece[start + 1 : stop].split(". ")
        middle = [sentences[f"{each}."] for each in earlier]
        head, tail = self._join_words(piece[:start]), self._join_later(piece[stop + 1 :])
        return b"".join([head, *middle, sentences[last], tail])

    def _sentence_memo(self) -> _Memo:
        return _Memo(self._join_later, _LONGEST_SENTENCE, _MOST_SENTENCES)

    def _join_words(self, piece: str) -> bytes:
        first, *later = _CUT.split(piece)
        return self._first[first] + b"".join(map(self._later.__getitem__, later))

    def _join_later(self, text: str) -> bytes:
        """The ids of a space at a cut, and of the text after it."""
        return b"".join(map(self._later.__getitem__, _CUT.split(text)))
