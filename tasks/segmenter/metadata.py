"""What a model's file says about the input that it expects."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from ..errors import suggest
from .errors import SegmenterError

_T = TypeVar("_T")
_FEATURES = ("space_before", "capitalized", "numeric", "end_of_para", "start_of_para")
_SHORTEST_WINDOW = 1000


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


class _Config(msgspec.Struct):
    feat_funcs: tuple[str, ...] | None = None
    max_seqlen: int | None = None
    skip_newline: bool | None = None
    no_ssplit: bool | None = None
    use_dictionary: bool | None = None
    num_dict_feat: Annotated[int, Meta(ge=0, le=100)] | None = None


class _Vocab(msgspec.Struct):
    _unit2id: Annotated[dict[str, Annotated[int, Meta(ge=0, lt=2**31)]], Meta(min_length=1)]


def read_metadata(path: Path, entries: Mapping[str, str]) -> Metadata:
    def refuse(problem: str) -> SegmenterError:
        return SegmenterError(
            f"{path}: {problem} Export the model again with the metadata that promptmix's "
            "data/segmenter/README.md describes."
        )

    def read(key: str, kind: type[_T]) -> _T:
        if entries.get(key, "").strip() in ("", "{}"):
            raise refuse(f"the metadata {key!r} is missing or empty.")
        try:
            # Not msgspec's own parser, which refuses the NaN that a training setting may hold.
            return msgspec.convert(json.loads(entries[key]), kind)
        except (ValueError, RecursionError) as error:
            raise refuse(f"the metadata {key!r} is wrong ({error}).") from None

    config = read("config", _Config)
    if unknown := [name for name in config.feat_funcs or () if name not in _FEATURES]:
        raise refuse(f"the feature {unknown[0]!r} is unknown. {suggest(unknown[0], _FEATURES)}")
    reach = (config.num_dict_feat or 0) if config.use_dictionary else 0
    return Metadata(
        units=read("vocab", _Vocab)._unit2id,
        features=config.feat_funcs or (),
        window=max(_SHORTEST_WINDOW, config.max_seqlen or 0),
        skip_newline=bool(config.skip_newline),
        one_sentence_per_paragraph=bool(config.no_ssplit),
        lexicon=read("lexicon", frozenset[str]) if reach else frozenset(),
        dictionary_reach=reach,
    )
