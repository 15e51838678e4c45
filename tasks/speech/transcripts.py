"""Normalises transcripts to spoken words in a small alphabet, and maps characters to ids."""

import functools
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence

from ..extras import require_extra
from .numbers import name_currencies, spell_numbers
from .options import LABELS

_ABBREVIATIONS = {
    "capt": "captain",
    "co": "company",
    "col": "colonel",
    "dr": "doctor",
    "drs": "doctors",
    "esq": "esquire",
    "ft": "fort",
    "gen": "general",
    "hon": "honorable",
    "jr": "junior",
    "lt": "lieutenant",
    "ltd": "limited",
    "maj": "major",
    "mr": "mister",
    "mrs": "missus",
    "rev": "reverend",
    "sgt": "sergeant",
    "st": "saint",
}
_ABBREVIATION = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.")
_SYMBOLS = {"&": " and ", "+": " plus ", "%": " percent "}


def normalize_transcript(text: str, labels: Sequence[str] = LABELS) -> str:
    """Spells `text` as it is said, in `labels`.

    Raises ValueError for a number too large to name.
    """
    text = name_currencies(text)
    if not text.isascii():
        require_extra("speech", "Transliterating", "anyascii")
        from anyascii import anyascii

        text = anyascii(" ".join("".join(map(_as_said, text)).split()))
    text = spell_numbers(text.lower())
    text = _ABBREVIATION.sub(lambda match: f"{_ABBREVIATIONS[match[1]]} ", text)
    text = " ".join(text.translate(_replacements("".join(labels))).split())
    return text if " " in labels else text.replace(" ", "")


class CharacterLabels:
    """Maps each character to its position in `labels`. The CTC blank is the next id after them."""

    def __init__(self, labels: Sequence[str] = LABELS) -> None:
        self.labels = tuple(labels)
        self.blank_id = len(self.labels)
        self._ids = {label: id_ for id_, label in enumerate(self.labels)}
        if len(self._ids) != len(self.labels) or any(len(label) != 1 for label in self.labels):
            raise ValueError(f"The labels {labels!r} must be single characters, each listed once.")

    def encode(self, transcript: str) -> list[int]:
        if unknown := sorted(set(transcript) - self._ids.keys()):
            raise ValueError(
                f"The transcript {transcript!r} has {''.join(unknown)!r}, which the labels lack. "
                "Normalise it with the same labels, or add those characters."
            )
        return [self._ids[character] for character in transcript]

    def decode(self, ids: Iterable[int]) -> str:
        """Blanks are skipped; repeats are not merged."""
        return "".join(self.labels[id_] for id_ in ids if id_ != self.blank_id)


def _as_said(character: str) -> str:
    # Emoji and musical notes would be replaced by their names, and 5½ would become 51/2.
    category = unicodedata.category(character)
    return " " if category == "So" else f" {character} " if category == "No" else character


@functools.cache
def _replacements(labels: str) -> dict[int, str]:
    """For each ASCII character that is no label or whitespace: its word, a space or nothing."""
    table = {}
    for character in map(chr, range(128)):
        if character not in labels and not character.isspace():
            gap = " " if character in string.punctuation else ""
            word = _SYMBOLS.get(character, gap)
            table[ord(character)] = "".join(c for c in word if c in labels or c == " ")
    return table
