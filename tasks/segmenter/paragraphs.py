"""Splits text into paragraphs with single spaces, keeping each character's original offset."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

_BLANK_LINE = re.compile(r"\n\s*\n")
_WHITESPACE = re.compile(r"\s+")


@dataclass(frozen=True)
class Paragraph:
    text: str
    # For each character of `text`: where it stands in the original, and whether it is a space.
    offsets: NDArray[np.intp]
    is_space: NDArray[np.bool_]


def split_paragraphs(text: str, skip_newline: bool) -> Iterator[Paragraph]:
    start = 0
    gaps = (match.span() for match in _BLANK_LINE.finditer(text))
    for end, next_start in chain(gaps, [(len(text), len(text))]):
        if raw := text[start:end].rstrip():
            yield _normalise(raw, start, skip_newline)
        start = next_start


def _normalise(raw: str, start: int, skip_newline: bool) -> Paragraph:
    offsets = np.arange(start, start + len(raw))
    if skip_newline:
        offsets = offsets[np.fromiter(map("\n".__ne__, raw), np.bool_, len(raw))]
        raw = raw.replace("\n", "")
    is_space = np.fromiter(map(str.isspace, raw), np.bool_, len(raw))
    kept = np.ones(len(raw), np.bool_)
    kept[1:] = ~(is_space[1:] & is_space[:-1])
    return Paragraph(_WHITESPACE.sub(" ", raw), offsets[kept], is_space[kept])
