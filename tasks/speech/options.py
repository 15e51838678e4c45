"""Options for reading manifests and for perturbing clips."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

from ..system.errors import ExperimentError
from ..system.toml_file import TABLE, Section, types_of

SAMPLE_RATE = 16_000
LABELS = " abcdefghijklmnopqrstuvwxyz'"

_SWITCH = Annotated[bool | TABLE, "true, false or a table of min, max and p"]


@dataclass(frozen=True)
class SpeechOptions:
    """How `read_manifests` filters clips, and how their audio and transcripts are read.

    Args:
        min_duration: Shorter clips are dropped as `too_short`. In seconds.
        max_duration: Longer clips are dropped as `too_long`. In seconds.
        pad_to_max_duration: Whether both limits apply to a clip's longest speed variant, rather
            than to its original duration.
        max_utts: Keeps the first N clips of all manifests together, before sorting, and drops the
            rest as `over_max_utts`. 0 keeps all.
        sort_by_duration: Whether to put the shortest clips first.
        ignore_offline_speed_perturbation: Whether to keep only the variants at speed 1. A clip
            without one is dropped as `no_normal_speed`.
        sample_rate: The rate that audio is resampled to, in hertz.
        trim_silence: Whether to cut ends that are 60 dB below the loudest frame.
        normalize_transcripts: Whether to turn English transcripts into lower-case ASCII, spell out
            numbers and abbreviations, and replace other punctuation with spaces.
        labels: The characters that a normalised transcript may have.
        data_dir: The folder that relative paths start from, itself relative to the manifest's.
    """

    min_duration: float = 0.1
    max_duration: float = math.inf
    pad_to_max_duration: bool = False
    max_utts: int = 0
    sort_by_duration: bool = False
    ignore_offline_speed_perturbation: bool = False
    sample_rate: int = SAMPLE_RATE
    trim_silence: bool = False
    normalize_transcripts: bool = True
    labels: str = LABELS
    data_dir: str = "."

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
        return cls(**Section("speech options", mapping).checked(OPTION_KEYS))

    def reading(self) -> dict[str, Any]:
        """The options that decide the rows. Where the files lie does not."""
        return {key: value for key, value in asdict(self).items() if key != "data_dir"}


OPTION_KEYS = types_of(SpeechOptions)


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
    """Random changes to training clips. Each is off if None, and the object is false if all are.

    They apply in the order below. The draws depend only on the seed, the row and the epoch.

    Args:
        speed: A factor that divides the length and changes the pitch.
        gain: In decibels. The result is not clipped.
        shift: In milliseconds; positive is earlier. The length is kept by filling with zeros.
    """

    speed: Perturbation | None = None
    gain: Perturbation | None = None
    shift: Perturbation | None = None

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
        """Builds perturbations from a mapping such as `{"gain": True, "speed": {"p": 0.5}}`.

        Args:
            mapping: For `speed`, `gain` or `shift`: True for its defaults, False for off, or a
                mapping that changes `min`, `max` or the probability `p`. The defaults are 0.85 to
                1.15 for speed, -10 to 10 dB for gain and -5 to 5 ms for shift, each with `p` 0.1.
                For speed, `discrete` draws only `min`, 1 or `max`.
        """
        return cls.read(Section("perturbations", mapping))

    @classmethod
    def read(cls, section: Section) -> "Perturbations":
        """As `from_mapping`, from a table of a TOML file."""
        chosen = {}
        for name, value in section.checked(dict.fromkeys(_DEFAULTS, _SWITCH)).items():
            if value is True:
                chosen[name] = _DEFAULTS[name]
            elif value is not False:
                keys: dict[str, type] = dict.fromkeys(("min", "max", "p"), float)
                keys |= {"discrete": bool} if name == "speed" else {}
                chosen[name] = replace(_DEFAULTS[name], **section.section(name).checked(keys))
        try:
            return cls(**chosen)
        except ExperimentError as error:
            raise ExperimentError(f"{section.place()}: {error}") from None


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ExperimentError(message)
