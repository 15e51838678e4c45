"""From a model's labels to sentences of the original text."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from . import labels
from .addresses import find_addresses
from .model import Model, ends_sentence
from .paragraphs import Paragraph, split_paragraphs
from .spans import Sentence


def find_sentences(text: str, model: Model) -> Iterator[Sentence]:
    for paragraph in split_paragraphs(text, model.metadata.skip_newline):
        found = model.label(paragraph.text)
        for start, end in find_addresses(paragraph.text):
            found[start : end - 1] = labels.NOTHING
            found[end - 1] = found[end - 1] or labels.TOKEN
        bounds, is_last = _tokens(paragraph, found)
        if model.metadata.one_sentence_per_paragraph:
            is_last[:-1] = False
        first = 0
        for last in np.flatnonzero(is_last).tolist():
            start, end = int(bounds[first, 0]), int(bounds[last, 1])
            yield Sentence(start, end, text[start:end], bounds[first : last + 1])
            first = last + 1


def _tokens(
    paragraph: Paragraph, found: NDArray[np.uint8]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each token's start and end in the original text, and whether it ends a sentence."""
    labelled = np.flatnonzero(found)
    firsts = np.concatenate(([0], labelled[:-1] + 1))
    firsts += paragraph.is_space[firsts]
    lasts = labelled - paragraph.is_space[labelled]
    kept = firsts <= lasts
    starts, ends = paragraph.offsets[firsts[kept]], paragraph.offsets[lasts[kept]] + 1
    return np.column_stack((starts, ends)), ends_sentence(found[labelled[kept]])
