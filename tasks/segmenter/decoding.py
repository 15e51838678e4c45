"""From a model's labels to the sentences and tokens of the original text."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np

from .addresses import find_addresses
from .model import ENDS_SENTENCE, NOTHING, TOKEN, Model

_BLANK_LINE = re.compile(r"\n\s*\n")
_WHITESPACE = re.compile(r"\s+")


def find_sentences(text: str, model: Model) -> Iterator[np.ndarray]:
    """For each sentence, the start and end of each of its tokens."""
    start = 0
    gaps = (match.span() for match in _BLANK_LINE.finditer(text))
    for end, next_start in chain(gaps, [(len(text), len(text))]):
        if paragraph := text[start:end].rstrip():
            bounds, is_last = _tokens(paragraph, start, model)
            if model.metadata.config.no_ssplit:
                is_last[:-1] = False
            yield from np.split(bounds, np.flatnonzero(is_last) + 1)[:-1]
        start = next_start


def _tokens(paragraph: str, start: int, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Each token's start and end in the original text, and whether it ends a sentence."""
    text, offsets, is_space = _with_single_spaces(paragraph, model.metadata.config.skip_newline)
    labels = model.label(text)
    for first, end in find_addresses(text):
        labels[first : end - 1] = NOTHING
        labels[end - 1] = labels[end - 1] or TOKEN
    labelled = np.flatnonzero(labels)
    firsts = np.concatenate(([0], labelled[:-1] + 1))
    firsts += is_space[firsts]
    lasts = labelled - is_space[labelled]
    kept = firsts <= lasts
    bounds = np.column_stack((offsets[firsts[kept]], offsets[lasts[kept]] + 1))
    return start + bounds, ENDS_SENTENCE[labels[labelled[kept]]]


def _with_single_spaces(raw: str, skip_newline: bool) -> tuple[str, np.ndarray, np.ndarray]:
    """The text, and for each of its characters: its offset in `raw`, and whether it is a space."""
    offsets = np.arange(len(raw))
    if skip_newline:
        offsets = offsets[np.fromiter(map("\n".__ne__, raw), np.bool_, len(raw))]
        raw = raw.replace("\n", "")
    is_space = np.fromiter(map(str.isspace, raw), np.bool_, len(raw))
    kept = np.ones(len(raw), np.bool_)
    kept[1:] = ~(is_space[1:] & is_space[:-1])
    return _WHITESPACE.sub(" ", raw), offsets[kept], is_space[kept]
