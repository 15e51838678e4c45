"""A model's two inputs, with a position for each code point, as its file describes them."""

import json
from collections.abc import Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from ..system.errors import SegmenterError, suggest

PAD, UNKNOWN = 0, 1
_CHARACTER_TESTS = {
    "space_before": str.isspace,
    "capitalized": str.isupper,
    "numeric": str.isdecimal,
}
_POSITIONS = {"end_of_para": -1, "start_of_para": 0}
_FEATURES = (*_CHARACTER_TESTS, *_POSITIONS)


class Config(msgspec.Struct, frozen=True):
    """data/segmenter/README.md describes these."""

    feat_funcs: tuple[str, ...] = ()
    max_seqlen: int = 0
    skip_newline: bool = False
    no_ssplit: bool = False
    use_dictionary: bool = False
    num_dict_feat: Annotated[int, Meta(ge=0, le=100)] = 0


class _Vocab(msgspec.Struct):
    _unit2id: Annotated[dict[str, Annotated[int, Meta(ge=0, lt=2**31)]], Meta(min_length=1)]


class Metadata(NamedTuple):
    units: Mapping[str, int]
    config: Config
    lexicon: frozenset[str] = frozenset()


def read_metadata(path: Path, entries: Mapping[str, str]) -> Metadata:
    def refuse(problem: str) -> SegmenterError:
        return SegmenterError(
            f"{path}: {problem} Export the model again with the metadata that promptmix's "
            "data/segmenter/README.md describes."
        )

    def read(key: str, kind: Any) -> Any:
        if entries.get(key, "").strip() in ("", "{}"):
            raise refuse(f"the metadata {key!r} is missing or empty.")
        try:
            # Not msgspec's own parser, which refuses the NaN that a training setting may hold.
            return msgspec.convert(json.loads(entries[key], object_hook=_without_nulls), kind)
        except (ValueError, RecursionError) as error:
            raise refuse(f"the metadata {key!r} is wrong ({error}).") from None

    config, units = read("config", Config), read("vocab", _Vocab)._unit2id
    if unknown := [name for name in config.feat_funcs if name not in _FEATURES]:
        raise refuse(f"the feature {unknown[0]!r} is unknown. {suggest(unknown[0], _FEATURES)}")
    has_lexicon = config.use_dictionary and config.num_dict_feat
    return Metadata(units, config, read("lexicon", frozenset[str]) if has_lexicon else frozenset())


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def encode(text: str, metadata: Metadata) -> tuple[np.ndarray, np.ndarray]:
    """The units [T + 1] and features [T + 1, F] of `text` and of one pad after it."""
    units = np.full(len(text) + 1, PAD, np.int32)
    units[:-1] = np.fromiter(map(metadata.units.get, text, repeat(UNKNOWN)), np.int32, len(text))
    columns = list(_columns(text, metadata))
    features = np.zeros((len(units), len(columns)), np.bool_)
    for index, column in enumerate(columns):
        features[:-1, index] = column
    return units, features


def _columns(text: str, metadata: Metadata) -> Iterator[np.ndarray | list[bool]]:
    config, lexicon, places = metadata.config, metadata.lexicon, range(len(text))
    for name in config.feat_funcs:
        if test := _CHARACTER_TESTS.get(name):
            yield np.fromiter(map(test, text), np.bool_, len(text))
    for name, position in _POSITIONS.items():
        if name in config.feat_funcs:
            yield np.arange(len(text)) == places[position]
    if not config.use_dictionary:
        return
    # One at a time, because lowering a whole string can shift its positions.
    lowered = [character.lower() for character in text]
    reaches = range(1, config.num_dict_feat + 1)
    for reach in reaches:
        words = (text[at] + "".join(lowered[at + 1 : at + 1 + reach]) for at in places)
        yield [at + reach < len(text) and word in lexicon for at, word in enumerate(words)]
    for reach in reaches:
        words = ("".join(lowered[at - reach : at]) + text[at] for at in places)
        yield [at >= reach and word in lexicon for at, word in enumerate(words)]
