"""Finds the final answer in a text: a number, an expression or one of the choices."""

import functools
import re
import threading
from collections.abc import Iterable, Sequence
from decimal import Decimal

import regex  # type: ignore[import-untyped]

from ...system.settings import packaged_table
from .words import folded

_BOXED = regex.compile(r"\\(?:boxed|fbox) *(?<braces>\{(?<inside>(?:[^{}]++|(?&braces))*+)\})")
# GSM8K's mark, which ends the text or has only a number. Any other is a Markdown heading.
_HASHES = re.compile(r"#### *([^\n]+\Z|[-$\d,. ]+$)", re.MULTILINE)
# Up to the end of the sentence.
_STATED = re.compile(r"(?i)\banswer\**(?: is\b|:)[\s:*]*(.+?)(?:[.!](?=\s)|$)", re.MULTILINE)
_NUMBER = re.compile(
    r"(?<![A-Za-z\d])[-\u2212]?(?:\\?[$€£])?"
    r"(?:(?:\d{1,3}(?:(?:,|\{,\}|,\\!|\\,)\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:/\d+)?"
)
_DECIMAL = re.compile(r"-?\d*\.?\d+")
_FORMULA = re.compile(r"\$\$?([^$]+)\$|\\[(\[]([^\n]{1,999}?)\\[)\]]")
# A word that is no command of LaTeX, the text of one, or a function. Or a letter of East Asia.
_PROSE = re.compile(r"(?<![\\{A-Za-z\d])[^\W\d_]{2,}(?![A-Za-z(}])|[\u3000-\ud7ff]")
# "A" and "I" before a word are words too, unless that word speaks of them.
_AS_WORD = r"(?!(?:A|I)(?:'| (?!(?:is|or|and|because)\b)[a-z]))"
_PADDING = " \n\t.,:;!*_`'\"()[]$"
_SECONDS_FOR_ALGEBRA = 5


def without_reasoning(text: str, formats: Iterable[Sequence[str]] = ()) -> str:
    """`formats` has the texts that open and close reasoning. Reasoning may never end."""
    for start, end in formats or packaged_table("models.toml")["reasoning"]:
        text = text.rpartition(end)[2].partition(start)[0]
    return text.strip()


def is_math(reference: str) -> bool:
    return bool(_NUMBER.fullmatch(reference) or _HASHES.search(reference) or boxed(reference))


def boxed(text: str) -> str | None:
    found = [match[0].partition("{")[2][:-1] for match in _BOXED.finditer(text)]
    return _cleaned(found[-1]) if found else None


def stated(text: str) -> str | None:
    """The part that the text marks as its answer."""
    if found := boxed(text):
        return found
    return next(iter(_HASHES.findall(text) or _STATED.findall(text)[-1:]), None)


def final_number(text: str) -> str | None:
    """The first number of a stated answer, or else the text's last."""
    first = _NUMBER.findall((stated(text) or "").rpartition("=")[2])[:1]
    return next(map(_cleaned, first or _NUMBER.findall(text)[-1:]), None)


def final_math(text: str) -> str | None:
    """A number, or an expression in LaTeX."""
    said = stated(text)
    if not _PROSE.search(part := said or text) or boxed(text):
        return _cleaned(part) or None
    # Two prices, as in "$5 and $6", look like the ends of a formula.
    formulas = [x for x in _FORMULA.finditer(part) if not _PROSE.search(x[1] or x[2])]
    if formulas:
        found = formulas[0 if said else -1]
        if not _NUMBER.search(part[: found.start()] if said else part[found.end() :]):
            return _cleaned(found[1] or found[2])
    return final_number(text)


def _cleaned(answer: str) -> str:
    """A number loses its currency and separators."""
    answer = re.sub(r"^\\[(\[]|\\[)\]]$", "", answer.rstrip(". \n").strip("*$ \n")).strip()
    if _NUMBER.fullmatch(number := answer.rstrip("\\% ")):
        return re.sub(r"[^-\d./]", "", number.replace("\u2212", "-"))
    return answer


@functools.lru_cache(maxsize=2**16)
def is_same_math(reference: str, answer: str) -> bool:
    if _DECIMAL.fullmatch(reference) and _DECIMAL.fullmatch(answer):
        return Decimal(reference) == Decimal(answer)
    if reference == answer:
        return True
    from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

    # Its time limit is a signal, which only the main thread can get.
    seconds = _SECONDS_FOR_ALGEBRA * (threading.current_thread() is threading.main_thread())
    one, other = (
        parse(rf"$\boxed{{{text}}}$", [LatexExtractionConfig()], parsing_timeout=seconds)
        for text in (reference, answer)
    )
    return bool(verify(one, other, timeout_seconds=seconds))


def named_choice(text: str, *namings: Sequence[str]) -> int | None:
    """The position of the only choice that `text` names.

    Each naming, such as the marks, has a name for each choice. If two share a name, the first wins.
    """
    names = [each for naming in namings for each in enumerate(naming)]
    for part in filter(None, (text, said := stated(text))):
        if same := [at for at, name in names if plain(name) == plain(part)]:
            return same[0]
    # The longest first, so that "not entailment" does not name "entailment" too.
    names = sorted((each for each in names if plain(each[1])), key=lambda each: -len(each[1]))
    either = "|".join(f"({_mention(name)})" for _, name in names) or "(?!)"
    pattern = rf"(?<![A-Za-z\d])(?<!\d[.,])(?<!\b[Nn]ot )(?:{either})(?![A-Za-z\d]|[.,]\d)"
    named = {names[(x.lastindex or 0) - 1][0] for x in re.finditer(pattern, said or text)}
    return named.pop() if len(named) == 1 else None


def _mention(name: str) -> str:
    letters = re.escape(name.rstrip("."))
    return rf"{_AS_WORD}{letters}|(?i:\({letters}\))" if len(name) == 1 else f"(?i:{letters})"


def plain(text: str) -> str:
    """Without case, and without the punctuation around it."""
    return folded(text).strip(_PADDING) or text.strip()
