"""How manifests are read and clips perturbed, as values."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from ..errors import ExperimentError, suggest

SAMPLE_RATE = 16_000
LABELS = " abcdefghijklmnopqrstuvwxyz'"

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}


@dataclass(frozen=True)
class SpeechOptions:
    min_duration: float = 0.1
    max_duration: float = math.inf
    pad_to_max_duration: bool = False
    """Compare `max_duration` with a clip's longest speed variant."""
    max_utts: int = 0
    """Keep this many clips, over all manifests. 0 keeps all."""
    sort_by_duration: bool = False
    ignore_offline_speed_perturbation: bool = False
    sample_rate: int = SAMPLE_RATE
    trim_silence: bool = False
    normalize_transcripts: bool = True
    labels: str = LABELS
    """The characters that a normalised transcript may hold."""
    data_dir: str = "."
    """Where relative paths start, itself relative to the manifest's folder."""

    def __post_init__(self) -> None:
        _require(
            0 <= self.min_duration <= self.max_duration,
            f"min_duration is {self.min_duration} and max_duration {self.max_duration}. "
            "Give 0 <= min_duration <= max_duration, in seconds.",
        )
        _require(self.max_utts >= 0, f"max_utts is {self.max_utts}. Give a count, or 0 for all.")
        _require(
            1_000 <= self.sample_rate <= 384_000,
            f"sample_rate is {self.sample_rate}. Give it in hertz, from 1000 to 384000.",
        )
        _require(
            0 < len(self.labels) == len(set(self.labels)),
            f"labels is {self.labels!r}. List each character once.",
        )

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> "SpeechOptions":
        defaults = cls()
        return replace(defaults, **_checked(mapping, defaults, _names(defaults), ""))


@dataclass(frozen=True)
class Perturbation:
    """With probability `p`, an amount drawn uniformly from `min` to `max`."""

    min: float
    max: float
    p: float = 0.1
    discrete: bool = False
    """For speed: draw `min`, 1 or `max`."""


_DEFAULTS = {
    "speed": Perturbation(0.85, 1.15),
    "gain": Perturbation(-10.0, 10.0),
    "shift": Perturbation(-5.0, 5.0),
}
_BOUNDS = {"speed": (0.1, 10), "gain": (-120, 120), "shift": (-60_000, 60_000)}


@dataclass(frozen=True)
class Perturbations:
    """False if all are off."""

    speed: Perturbation | None = None
    """A rate."""
    gain: Perturbation | None = None
    """In decibels."""
    shift: Perturbation | None = None
    """In milliseconds; positive is earlier."""

    def __post_init__(self) -> None:
        for name, (low, high) in _BOUNDS.items():
            if kind := getattr(self, name):
                _require(0 <= kind.p <= 1, f"{name}.p is {kind.p}. Give a probability, 0 to 1.")
                _require(
                    low <= kind.min <= kind.max <= high,
                    f"{name}.min is {kind.min} and {name}.max {kind.max}. "
                    f"Give {low} <= min <= max <= {high}.",
                )

    def __bool__(self) -> bool:
        return bool(self.speed or self.gain or self.shift)

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> "Perturbations":
        """Each kind is `true` for its defaults, or a table of `min`, `max` and `p`."""
        kinds = {}
        for name, value in mapping.items():
            _require_known(name, _DEFAULTS, "")
            _require(
                isinstance(value, bool | Mapping),
                f"{name} is {value!r}. Give true, false or a table of min, max and p.",
            )
            if value is not False:
                known = [
                    key for key in _names(Perturbation) if key != "discrete" or name == "speed"
                ]
                changes = _checked(
                    {} if value is True else value, _DEFAULTS[name], known, f"{name}."
                )
                kinds[name] = replace(_DEFAULTS[name], **changes)
        return cls(**kinds)


def _names(settings: Any) -> list[str]:
    return [item.name for item in fields(settings)]


def _checked(
    mapping: Mapping[str, Any], defaults: object, known: Collection[str], prefix: str
) -> dict[str, Any]:
    """The settings of `mapping`, each of the type of its default."""
    values = {}
    for name, value in mapping.items():
        _require_known(name, known, prefix)
        kind = type(getattr(defaults, name))
        _require(
            type(value) is kind or (kind is float and type(value) is int),
            f"{prefix}{name} is {value!r}. Give {_KINDS[kind]}.",
        )
        values[name] = kind(value)
    return values


def _require_known(name: str, known: Collection[str], prefix: str) -> None:
    if name not in known:
        raise ExperimentError(f"There is no setting '{prefix}{name}'. {suggest(name, known)}")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ExperimentError(message)
