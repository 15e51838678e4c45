"""Normalises transcripts to English words as they are said, in a small alphabet."""

import functools
import re
import string
import unicodedata
from collections.abc import Sequence
from typing import Any

from ..system.extras import require_extra
from ..system.settings import packaged_table
from .options import LABELS

_WORDS = packaged_table("spoken_english.toml")
_ABBREVIATION = re.compile(rf"\b({'|'.join(_WORDS['abbreviations'])})\.")
_AMOUNT = re.compile(
    r"([$£€]) ?(?=\.?[0-9])((?:[0-9]+(?:,[0-9]+)*)?)(?:\.([0-9]+))?"
    r"( (?:thousand|[mb]illion|trillion)\b)?",
    re.IGNORECASE,
)
_DIGIT_COMMA = re.compile(r"(?<=\d),(?=\d)")
_DIGIT_DOT = re.compile(r"(?<=\d)\.(?=\d)")
_FULL_HOUR = re.compile(r"(?<![\d:])(\d\d?):00(?!\d|:\d)")
_NUMBER = re.compile(r"(\d+)((?:st|nd|rd|th)\b)?")
# inflect has no name for anything larger.
_MAX_DIGITS = 36


def normalize_transcript(text: str, labels: Sequence[str] = LABELS) -> str:
    """Spells `text` as it is said, in `labels`. A number too large to name is a ValueError."""
    # Before transliteration, which would turn the signs of currencies into letters.
    text = _AMOUNT.sub(_amount, text)
    for sign, ((_, plural), _) in _WORDS["currencies"].items():
        text = text.replace(sign, f" {plural} ")
    if not text.isascii():
        require_extra("speech", "Transliterating", "anyascii")
        from anyascii import anyascii

        text = anyascii(" ".join("".join(map(_as_said, text)).split()))
    text = _DIGIT_DOT.sub(" point ", _DIGIT_COMMA.sub("", text.lower()))
    text = _FULL_HOUR.sub(lambda match: str(int(match[1])), text)
    text = _NUMBER.sub(_number, text)
    text = _ABBREVIATION.sub(lambda match: f"{_WORDS['abbreviations'][match[1]]} ", text)
    text = " ".join(text.translate(_replacements("".join(labels))).split())
    return text if " " in labels else text.replace(" ", "")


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
            word = _WORDS["symbols"].get(character, gap)
            table[ord(character)] = "".join(c for c in word if c in labels or c == " ")
    return table


def _amount(match: re.Match[str]) -> str:
    """`$2.50` becomes `2 dollars 50 cents`."""
    sign, whole, fraction, scale = match.groups(default="")
    unit, subunit = _WORDS["currencies"][sign]
    if scale or len(fraction) > 2:
        return f" {whole or 0}{'.' if fraction else ''}{fraction}{scale} {unit[1]} "
    counts = (whole.lstrip("0,"), unit), (fraction.ljust(2, "0").lstrip("0"), subunit)
    parts = [f"{count} {names[count != '1']}" for count, names in counts if count]
    return f" {' '.join(parts) or f'0 {unit[1]}'} "


def _number(match: re.Match[str]) -> str:
    digits, ordinal = match.groups()
    words = _engine().ordinal(_cardinal(digits)) if ordinal else _spoken(digits)
    return f" {words}" if match.string.startswith("'", match.end()) else f" {words} "


def _spoken(digits: str) -> str:
    above_a_billion = len(digits) > 9
    if digits.startswith("0") or (above_a_billion and not digits.endswith("0000")):
        return " ".join(map(_cardinal, digits))
    if len(digits) != 4 or not 1000 < int(digits) < 3000 or 2000 <= int(digits) < 2010:
        return _cardinal(digits)
    century, year = _cardinal(digits[:2]), digits[2:]
    if year == "00":
        return f"{century} hundred"
    return f"{century} {'oh ' if year.startswith('0') else ''}{_cardinal(year)}"


@functools.lru_cache(maxsize=4096)
def _cardinal(digits: str) -> str:
    if len(digits) > _MAX_DIGITS:
        raise ValueError(f"a number of {len(digits)} digits has no name")
    words: str = _engine().number_to_words(int(digits), andword="")
    return words.replace(",", "").replace("-", " ")


@functools.cache
def _engine() -> Any:
    """Importing inflect takes seconds, so only a text with digits pays for it."""
    require_extra("speech", "Spelling numbers", "inflect")
    import inflect

    return inflect.engine()
