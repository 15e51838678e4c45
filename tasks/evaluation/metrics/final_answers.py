"""Finds the part of a text that is its answer: what follows the reasoning, or what it marks."""

import re
from collections.abc import Iterable, Sequence

import regex  # type: ignore[import-untyped]

from ...system.settings import packaged_table
from .words import folded

_BOXED = regex.compile(r"\\(?:boxed|fbox) *(?<braces>\{(?:[^{}]++|(?&braces))*+\})")
# GSM8K's mark, which ends the text or has only a number. Any other is a Markdown heading.
HASHES = re.compile(r"#### *([^\n]+\Z|[-$\d,. ]+$)", re.MULTILINE)
# As a sentence, label, heading, tag or key of JSON. The answer goes to the end of the sentence.
_STATED = re.compile(
    r"(?im)(?<!/)(?<!other )\b"
    r"(?:answer(?: to th\w+ \w+)?|(?:correct|right|best) (?:option|choice))[*\"]*"
    r"(?: (?:is|would be|should be|must be)\b|[:>\n])[\s:*\"]*"
    r"(?:- |(?:\$\$|\\\[)\n)?(.+?)(?:[.!]\s|</|, \"|$)"
)
_NEXT_QUESTION = re.compile(r"\n(?:Q|Question|Problem):")
_PADDING = " \n\t.,:;!*_`'\"()[]$"


def without_reasoning(text: str, formats: Iterable[Sequence[str]] = ()) -> str:
    """`formats` has the texts that open and close reasoning. Reasoning may never end."""
    for start, end in formats or packaged_table("models.toml")["reasoning"]:
        text = text.rpartition(end)[2].partition(start)[0]
    return text.strip()


def boxed(text: str) -> list[str]:
    """What the boxes hold, from the last."""
    inside = (match["braces"][1:-1].strip() for match in _BOXED.finditer(text))
    return list(filter(None, inside))[::-1]


def stated(text: str) -> list[str]:
    """The parts that the text marks as its answer, from the surest.

    A model may correct itself, but a base model may also go on to a question of its own.
    """
    for part in (_NEXT_QUESTION.split(text, maxsplit=1)[0], text):
        if found := [*boxed(part), *HASHES.findall(part), *_STATED.findall(part)[::-1]]:
            break
    return found


def plain(text: str) -> str:
    """Without case, and without the punctuation around it."""
    return folded(text).strip(_PADDING) or text.strip()
