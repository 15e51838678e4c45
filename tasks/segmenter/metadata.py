"""What a model's file says about the input that it expects."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import suggest
from .errors import SegmenterError

CHARACTER_FEATURES = ("space_before", "capitalized", "numeric")
POSITION_FEATURES = ("end_of_para", "start_of_para")
_SHORTEST_WINDOW = 1000
_MAX_DICTIONARY_REACH = 100
_MAX_UNIT = 2**31 - 1
_CONFIG_DEFAULTS: dict[str, Any] = {
    "feat_funcs": [],
    "max_seqlen": 1000,
    "skip_newline": False,
    "no_ssplit": False,
    "use_dictionary": False,
    "num_dict_feat": 0,
}
_TYPE_NAMES = {list: "a list", int: "a whole number", bool: "true or false"}


@dataclass(frozen=True)
class Metadata:
    units: Mapping[str, int]
    features: tuple[str, ...] = ()
    window: int = _SHORTEST_WINDOW
    skip_newline: bool = False
    one_sentence_per_paragraph: bool = False
    lexicon: frozenset[str] = frozenset()
    # How many neighbours on each side the dictionary features look at.
    dictionary_reach: int = 0


def read_metadata(path: Path, entries: Mapping[str, str]) -> Metadata:
    try:
        return _parse(entries)
    except ValueError as error:
        raise SegmenterError(
            f"{path}: {error} Export the model again with the metadata that promptmix's "
            "data/segmenter/README.md describes."
        ) from None


def _parse(entries: Mapping[str, str]) -> Metadata:
    config = _config(_json(entries, "config"))
    reach = config["num_dict_feat"] if config["use_dictionary"] else 0
    if not 0 <= reach <= _MAX_DICTIONARY_REACH:
        raise ValueError(f"'num_dict_feat' is {reach}, not from 0 to {_MAX_DICTIONARY_REACH}.")
    return Metadata(
        units=_units(_json(entries, "vocab")),
        features=tuple(config["feat_funcs"]),
        window=max(_SHORTEST_WINDOW, config["max_seqlen"]),
        skip_newline=config["skip_newline"],
        one_sentence_per_paragraph=config["no_ssplit"],
        lexicon=_lexicon(_json(entries, "lexicon")) if reach else frozenset(),
        dictionary_reach=reach,
    )


def _json(entries: Mapping[str, str], key: str) -> object:
    try:
        return json.loads(entries.get(key) or "null")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the metadata {key!r} is not JSON ({error}).") from None


def _config(given: object) -> dict[str, Any]:
    if not given or not isinstance(given, dict):
        raise ValueError("the metadata 'config' is missing, empty or not an object.")
    config = {}
    for key, default in _CONFIG_DEFAULTS.items():
        config[key] = default if given.get(key) is None else given[key]
        if type(config[key]) is not type(default):
            raise ValueError(f"{key!r} in 'config' is not {_TYPE_NAMES[type(default)]}.")
    known = CHARACTER_FEATURES + POSITION_FEATURES
    for name in config["feat_funcs"]:
        if name not in known:
            raise ValueError(f"the feature {name!r} is unknown. {suggest(str(name), known)}")
    return config


def _units(vocab: object) -> dict[str, int]:
    units = vocab.get("_unit2id") if isinstance(vocab, dict) else None
    if not units or not isinstance(units, dict):
        raise ValueError("the metadata 'vocab' is missing or has no '_unit2id' object.")
    for character, unit in units.items():
        if type(unit) is not int or not 0 <= unit <= _MAX_UNIT:
            raise ValueError(f"'vocab' gives {character!r} the id {unit!r}, which is no index.")
    return units


def _lexicon(words: object) -> frozenset[str]:
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise ValueError("'use_dictionary' is set, but 'lexicon' is not a list of words.")
    return frozenset(words)
