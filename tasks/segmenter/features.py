"""A paragraph as a model's two inputs, with one position for each code point."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from .metadata import Metadata

PAD, UNKNOWN = 0, 1
_CHARACTER_TESTS = {
    "space_before": str.isspace,
    "capitalized": str.isupper,
    "numeric": str.isdecimal,
}


def encode(text: str, metadata: Metadata) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """The units [T + 1] and features [T + 1, F] of `text` and of one pad after it."""
    units = np.full(len(text) + 1, PAD, np.int32)
    units[:-1] = np.fromiter(map(metadata.units.get, text, repeat(UNKNOWN)), np.int32, len(text))
    columns = list(_columns(text, metadata))
    features = np.zeros((len(units), len(columns)), np.bool_)
    for index, column in enumerate(columns):
        features[:-1, index] = column
    return units, features


def _columns(text: str, metadata: Metadata) -> Iterator[NDArray[np.bool_]]:
    for name in metadata.features:
        if test := _CHARACTER_TESTS.get(name):
            yield np.fromiter(map(test, text), np.bool_, len(text))
    for name, position in (("end_of_para", -1), ("start_of_para", 0)):
        if name in metadata.features:
            column = np.zeros(len(text), np.bool_)
            column[position] = True
            yield column
    if metadata.dictionary_reach:
        yield from _dictionary_columns(text, metadata)


def _dictionary_columns(text: str, metadata: Metadata) -> Iterator[NDArray[np.bool_]]:
    # One at a time, because lowering a whole string can shift its positions.
    lowered = [character.lower() for character in text]
    reaches = range(1, metadata.dictionary_reach + 1)
    for reach in reaches:
        column = np.zeros(len(text), np.bool_)
        for at in range(len(text) - reach):
            column[at] = text[at] + "".join(lowered[at + 1 : at + 1 + reach]) in metadata.lexicon
        yield column
    for reach in reaches:
        column = np.zeros(len(text), np.bool_)
        for at in range(reach, len(text)):
            column[at] = "".join(lowered[at - reach : at]) + text[at] in metadata.lexicon
        yield column
