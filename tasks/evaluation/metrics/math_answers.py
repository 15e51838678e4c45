"""Final answers that are numbers or expressions in LaTeX."""

import functools
import re
import threading
from decimal import Decimal

from .final_answers import HASHES, boxed, stated

# Powers of ten.
_SCALES = {"%": -2, " percent": -2, " thousand": 3, " million": 6, " billion": 9}
_SCALE = "|".join(_SCALES)
_MINUS = r"[-\u2212\u2013]|negative "
_CURRENCY = r"\\?[$€£]"
_THOUSANDS = r"[,\u00a0\u2009\u202f]|\{,\}|,\\!|\\,"
_NUMBER = re.compile(
    rf"(?<![A-Za-z\d^])(?<!\^\{{)(?:{_MINUS})?(?:{_CURRENCY})?"
    r"(?:\d*(?:\\sqrt\{\d+\}|√\d+|\\pi|π)|\d*\\[dt]?frac\{\d+\}\{\d+\}|(?:\d+ )?\d+/\d+|\d+:\d\d|"
    rf"(?:(?:\d{{1,3}}(?:(?:{_THOUSANDS})\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)"
    r"(?:e-?\d{1,3}|(?: ?(?:[x*\u00d7]|\\times) ?10)?\^(?:-?\d+|\{-?\d+\}))?)"
    rf"(?:\\?(?:{_SCALE}))?"
)
_DECIMAL = re.compile(rf"(-?\d*\.?\d+)({_SCALE})?")
_DENIED = re.compile(rf"\bnot \**(?:{_NUMBER.pattern})")
_BOLD = re.compile(rf"\*\*({_NUMBER.pattern})(?: [a-z ]+)?\.?\*\*")
_HEDGE = re.compile(
    rf"(between )?({_NUMBER.pattern})[*$]*(?(1) and | or )[*$]*({_NUMBER.pattern})(?!\d)"
)
# "Answer:" may open the working: prose, a list or an equation, with more numbers after it.
_BEFORE_WORKING = re.compile(
    r"(?is)\AA: |(?:\A\W*|(?<=[a-z] )(?<!final ))answer\**:[\s*]*+"
    r"(?=(?>[a-z]{2}|\d\. |[^\n]*?=)(?>.*?(?:\.\s|\n))(?!\W*explanation)\D*\d)"
)
_FORMULA = re.compile(r"\$\$?([^$]+)\$|\\[(\[](.{1,999}?)\\[)\]]", re.DOTALL)
# A word that is no command of LaTeX, the text of one, or a function. Or a letter of East Asia.
_PROSE = re.compile(r"(?<![\\{A-Za-z\d])[^\W\d_]{2,}(?![A-Za-z(}])|[\u3000-\ud7ff]")
_SECONDS_FOR_ALGEBRA = 5


def is_math(reference: str) -> bool:
    return bool(_NUMBER.fullmatch(reference) or HASHES.search(reference) or boxed(reference))


def final_box(text: str) -> str | None:
    return next(map(_cleaned, boxed(text)), None)


def final_number(text: str) -> str | None:
    """The first number of a stated answer, or else the text's last. One in bold wins."""
    text = _DENIED.sub("", text)
    said = _said(text) or ""
    # Not the working in "18 (9 * 2 = 18, and 18 / 2 = 9)".
    result = re.sub(r"(?<=\d),? (?:\(|because|since).*", "", said).rpartition("=")[2]
    is_stated = bool(_NUMBER.search(result))
    part = result if is_stated else next(filter(_NUMBER.search, text.split("\n")[::-1]), "")
    if not (numbers := list(_NUMBER.finditer(part))):
        return None
    if bold := _BOLD.findall(part):
        return _cleaned(bold[-1])
    found = numbers[0 if is_stated else -1]
    for hedge in _HEDGE.finditer(part):
        if hedge.start() <= found.start() < hedge.end():
            one, other = _cleaned(hedge[2]), _cleaned(hedge[3])
            return one if is_same_math(one, other) else None
    return _cleaned(found[0])


def final_math(text: str) -> str | None:
    said = _said(text)
    if not _PROSE.search(part := said or text) or said in boxed(text):
        return _cleaned(part) or None
    # Two prices, as in "$5 and $6", look like the ends of a formula.
    formulas = [x for x in _FORMULA.finditer(part) if not _PROSE.search(x[1] or x[2])]
    if formulas:
        found = formulas[0 if said else -1]
        if not _NUMBER.search(part[: found.start()] if said else part[found.end() :]):
            return _cleaned(found[1] or found[2])
    return final_number(text)


def is_working(text: str) -> bool:
    """Whether it is prose that has not stated an answer yet."""
    return bool(_PROSE.search(text)) and not _said(text)


def _said(text: str) -> str | None:
    """The surest stated answer that is not just words, or else a number alone on the first line."""
    text = _BEFORE_WORKING.sub("", text)
    for said in stated(text):
        if re.search(r"[\d$\\]", said) or not _PROSE.search(said) or said in boxed(text)[:1]:
            return said
    first = text.partition("\n")[0].strip("* ")
    return first if _NUMBER.fullmatch(first) else None


def _cleaned(answer: str) -> str:
    """A number loses its currency and separators."""
    answer = re.sub(r"^\\[(\[]|\\[)\]]$", "", answer.rstrip(". \n").strip('*$"`\n ')).strip()
    answer = re.sub(r"^\\text(?:bf)?\{([^{}]*)\}$", r"\1", re.sub(r"√(\d+)", r"\\sqrt{\1}", answer))
    if not _NUMBER.fullmatch(answer):
        return answer
    answer = re.sub(rf"{_CURRENCY}|{_THOUSANDS}|\\(?=%)", "", re.sub(_MINUS, "-", answer))
    answer = re.sub(r"(\d) (\d+)/(\d+)", r"\1\\frac{\2}{\3}", answer)
    return re.sub(r"[x\u00d7]", r"\\times ", re.sub(r"e(-?\d+)", r"*10^{\1}", answer))


@functools.lru_cache(maxsize=2**16)
def is_same_math(reference: str, answer: str) -> bool:
    if all(both := [_DECIMAL.fullmatch(reference), _DECIMAL.fullmatch(answer)]):
        (x, x_scale), (y, y_scale) = (each.groups() for each in both if each)
        # A scale on one side only may be the question's unit, so 25% equals both 0.25 and 25.
        scaled = {Decimal(f"{n}e{_SCALES.get(s, 0)}") for n, s in ((x, x_scale), (y, y_scale))}
        return len(scaled) == 1 or (Decimal(x) == Decimal(y) and not (x_scale and y_scale))
    if reference == answer or (_PROSE.match(reference) and reference.lower() == answer.lower()):
        return True
    from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

    # Its time limit is a signal, which only the main thread can get.
    seconds = _SECONDS_FOR_ALGEBRA * (threading.current_thread() is threading.main_thread())
    one, other = (
        parse(rf"$\boxed{{{text}}}$", [LatexExtractionConfig()], parsing_timeout=seconds)
        for text in (reference, answer)
    )
    return bool(verify(one, other, timeout_seconds=seconds))
