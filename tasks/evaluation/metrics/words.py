"""Splits text of any script into words, and decides which examples use t5's English rules."""

import unicodedata
from collections.abc import Sequence

import regex  # type: ignore[import-untyped]

from .truth import Truth

# A letter of Chinese, Japanese, Thai, Lao, Khmer or Burmese, with its combining marks.
_UNSPACED = r"(?=[\p{L}\p{Nl}])[\p{Ideographic}\p{scx=Hira}\p{scx=Kana}\p{lb=SA}]\p{M}*"
_UNSPACED_LETTER = regex.compile(_UNSPACED)
_SPACE_BY_UNSPACED = regex.compile(rf"(?<={_UNSPACED}) | (?={_UNSPACED})")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
_NOT_IN_WORD = regex.compile(r"[^\p{L}\p{N}\p{M}_]")
# The zero-width space, and the dot between Tibetan syllables.
_SEPARATOR = regex.compile("[\u200b\u0f0b]")
_INVISIBLE = regex.compile(r"\p{Cf}")
_PUNCTUATION = regex.compile(r"\p{P}")
_LETTER = regex.compile(r"\p{L}")
_NOT_LATIN = regex.compile(r"(?![\p{Latin}\p{Common}])\p{L}")

# Common in English and rare elsewhere, unlike "a", "in", "is" and "to".
_ENGLISH_WORDS = frozenset(["the", "of", "and", "that", "with", "this", "from"])
_FOREIGN_WORDS_PER_ENGLISH_WORD = 5
_MOST_NOT_LATIN = 0.1


def english_examples(truths: Sequence[Truth]) -> list[bool]:
    """Whether each example is English. Only references count, so all models are scored alike.

    A single "café" does not tell English from French, so the language is judged over the whole
    task.
    """
    texts = [text for truth in truths for text in truth.references]
    found = (word for text in texts if not text.isascii() for word in _WORD.findall(spaced(text)))
    foreign = sum(not word.isascii() for word in found)
    if not foreign:
        return [True] * len(truths)
    english = sum(word in _ENGLISH_WORDS for text in texts for word in text.lower().split())
    if foreign > _FOREIGN_WORDS_PER_ENGLISH_WORD * english:
        return [False] * len(truths)
    return [any(map(_is_latin, truth.references)) for truth in truths]


def words(text: str) -> list[str]:
    """Runs of letters, digits and marks, without case."""
    return list(_WORD.findall(spaced(folded(text))))


def words_and_gaps(text: str) -> list[str]:
    """As `words`, with an empty word between two separators, as in t5's edit distance."""
    pieces = _NOT_IN_WORD.split(folded(text))
    return [word for piece in pieces for word in spaced(piece).split() or [""]]


def joined(parts: Sequence[str]) -> str:
    """With spaces only where the script has them."""
    return str(_SPACE_BY_UNSPACED.sub("", " ".join(parts)))


def spaced(text: str) -> str:
    """Puts spaces around each letter of scripts that use none, so that each counts as a word."""
    return str(_UNSPACED_LETTER.sub(r" \g<0> ", unicodedata.normalize("NFC", text)))


def folded(text: str) -> str:
    """Without case, invisible characters and variant forms such as full-width letters."""
    visible = _INVISIBLE.sub("", _SEPARATOR.sub(" ", text))
    # Turkish İ folds to an i with a second dot.
    return unicodedata.normalize("NFKC", visible).casefold().replace("i\u0307", "i")


def replace_punctuation(text: str, replacement: str) -> str:
    return str(_PUNCTUATION.sub(replacement, text))


def _is_latin(text: str) -> bool:
    return len(_NOT_LATIN.findall(text)) <= _MOST_NOT_LATIN * len(_LETTER.findall(text))
