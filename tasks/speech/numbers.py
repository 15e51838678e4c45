"""Numbers, amounts and times of day, as they are said in English."""

import functools
import re
from typing import Any

from ..extras import require_extra

# Spelled before transliteration, which would turn the signs into letters.
_CURRENCIES = {
    "$": (("dollar", "dollars"), ("cent", "cents")),
    "£": (("pound", "pounds"), ("penny", "pence")),
    "€": (("euro", "euros"), ("cent", "cents")),
}
_AMOUNT = re.compile(
    r"([$£€]) ?(?=\.?[0-9])((?:[0-9]+(?:,[0-9]+)*)?)(?:\.([0-9]+))?"
    r"( (?:thousand|[mb]illion|trillion)\b)?",
    re.IGNORECASE,
)
_DIGIT_COMMA = re.compile(r"(?<=\d),(?=\d)")
_DIGIT_DOT = re.compile(r"(?<=\d)\.(?=\d)")
_FULL_HOUR = re.compile(r"(?<![\d:])(\d\d?):00(?!\d|:\d)")
_NUMBER = re.compile(r"(\d+)((?:st|nd|rd|th)\b)?")
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# inflect has no name for anything larger.
_MAX_DIGITS = 36


def name_currencies(text: str) -> str:
    """`$2.50` becomes `2 dollars 50 cents`."""
    text = _AMOUNT.sub(_amount, text)
    for sign, ((_, plural), _) in _CURRENCIES.items():
        text = text.replace(sign, f" {plural} ")
    return text


def spell_numbers(text: str) -> str:
    """Spells the numbers in lower-case ASCII text. Raises ValueError for one too large to name."""
    text = _DIGIT_DOT.sub(" point ", _DIGIT_COMMA.sub("", text))
    text = _FULL_HOUR.sub(lambda match: str(int(match[1])), text)
    return _NUMBER.sub(_number, text)


def _amount(match: re.Match[str]) -> str:
    sign, whole, fraction, scale = match.groups(default="")
    unit, subunit = _CURRENCIES[sign]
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
        return " ".join(_DIGITS[int(digit)] for digit in digits)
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
