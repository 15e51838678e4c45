"""The clips that manifests list, filtered and counted. Audio is not decoded here."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import SourceError
from .manifest_records import Record, read_records, read_text
from .options import SpeechOptions
from .transcripts import normalize_transcript

_TRANSCRIPT_KEYS = {"transcript", "text_filepath"}
_OWN_KEYS = {*_TRANSCRIPT_KEYS, "original_duration", "files", "offset"}
_NOT_IN_A_PATH = re.compile(r"[\0\ud800-\udfff]")
_LARGEST_NUMBER = 10**9


@dataclass(frozen=True, slots=True)
class Variant:
    """One recording of a clip, at its own speed."""

    path: Path
    duration: float
    speed: float = 1.0


@dataclass(frozen=True, slots=True)
class Entry:
    transcript: str | None
    """None in a manifest without transcripts."""
    duration: float
    offset: float
    variants: tuple[Variant, ...]
    fields: Mapping[str, Any]
    """The entry's other keys, which the reader passes on unchanged."""
    place: str = field(default="", compare=False)
    """Where the entry is in its manifest, for messages."""

    def variant(self, key: int | None = None) -> Variant:
        """The one that a random `key` picks, or without a key the one nearest to normal speed."""
        if key is None:
            return min(self.variants, key=lambda variant: abs(variant.speed - 1))
        return self.variants[key % len(self.variants)]


@dataclass(frozen=True)
class Manifest:
    entries: tuple[Entry, ...]
    dropped: Mapping[str, int]
    """How many clips were dropped, by reason."""
    dropped_seconds: Mapping[str, float]
    options: SpeechOptions

    @property
    def kept(self) -> int:
        return len(self.entries)

    @property
    def kept_seconds(self) -> float:
        return math.fsum(entry.duration for entry in self.entries)


def read_manifests(
    paths: str | Path | Iterable[str | Path], options: SpeechOptions | None = None
) -> Manifest:
    """Reads manifests and joins them, in order.

    A manifest is Jasper's JSON list, NeMo's JSON Lines, or a list of audio files, one on each line.
    An entry may give an `offset`, and `text_filepath` in place of its transcript. Times are in
    seconds, and a missing duration is read from the audio file.

    Args:
        paths: One manifest, or several.
        options: How to filter the clips and normalise the transcripts. None uses the defaults.

    Returns:
        A `Manifest` with `entries`, `kept` and `kept_seconds`, and with `dropped` and
            `dropped_seconds` by reason. `SpeechOptions` names the reasons. One more is
            `no_transcript`: an entry has none, although others in its manifest do.
    """
    options = options or SpeechOptions()
    data_dir = os.path.expanduser(options.data_dir)  # noqa: PTH111 (Path's raises on ~nobody)
    entries: list[Entry] = []
    dropped, seconds = Counter[str](), defaultdict[str, float](float)
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        folder = (path.parent / data_dir).resolve()
        records = list(read_records(path))
        if not records:
            raise SourceError(f"{path}: the manifest is empty. List at least one clip.")
        transcribed = any(_TRANSCRIPT_KEYS & record.values.keys() for record in records)
        for record in records:
            offset = _number(record, record.values, "offset", 0.0)
            variants = _variants(record, folder, offset)
            normal = min(variants, key=lambda variant: abs(variant.speed - 1))
            original = normal.duration * normal.speed
            duration = _number(record, record.values, "original_duration", original)
            if options.ignore_offline_speed_perturbation:
                variants = tuple(variant for variant in variants if variant.speed == 1)
            reason = _reason_to_drop(duration, variants, len(entries), options)
            transcript = None
            if transcribed and not reason:
                transcript = _transcript(record, folder, options)
                reason = None if transcript else "no_transcript"
            if reason:
                dropped[reason] += 1
                seconds[reason] += duration
            else:
                fields = {k: v for k, v in record.values.items() if k not in _OWN_KEYS}
                entries.append(Entry(transcript, duration, offset, variants, fields, record.place))
    if options.sort_by_duration:
        entries.sort(key=lambda entry: entry.duration)
    return Manifest(tuple(entries), dict(dropped), dict(seconds), options)


def _reason_to_drop(
    duration: float, variants: tuple[Variant, ...], kept: int, options: SpeechOptions
) -> str | None:
    if not variants:
        return "no_normal_speed"
    by_variant = options.pad_to_max_duration and not options.ignore_offline_speed_perturbation
    filtered = max(variant.duration for variant in variants) if by_variant else duration
    if filtered < options.min_duration:
        return "too_short"
    if filtered > options.max_duration:
        return "too_long"
    return "over_max_utts" if 0 < options.max_utts <= kept else None


def _variants(record: Record, folder: Path, offset: float) -> tuple[Variant, ...]:
    files = record.values["files"]
    if not (isinstance(files, list) and files and all(isinstance(item, dict) for item in files)):
        raise record.error("`files` lists no recording. Give each an fname, duration and speed.")
    variants = []
    for item in files:
        path = _path(record, folder, item.get("fname"), "the audio file's name")
        duration = _number(record, item, "duration", 0.0) or _rest_of_file(record, path, offset)
        if not (speed := _number(record, item, "speed", 1.0)):
            raise record.error("speed is 0. Give a rate, such as 1.0 for normal speed.")
        variants.append(Variant(path, duration, speed))
    return tuple(variants)


def _rest_of_file(record: Record, path: Path, offset: float) -> float:
    from .audio import audio_duration

    try:
        seconds = audio_duration(path)
    except SourceError as error:
        raise record.error(str(error)) from error
    if offset > seconds:
        raise record.error(
            f"offset is {offset:g}, but {path} ends at {seconds:.2f} s. Give it in seconds."
        )
    return seconds - offset


def _transcript(record: Record, folder: Path, options: SpeechOptions) -> str | None:
    text, name = record.values.get("transcript"), record.values.get("text_filepath")
    if text in (None, "") and name:
        path = _path(record, folder, name, "text_filepath")
        try:
            text = read_text(path).replace("\n", "")
        except SourceError as error:
            raise record.error(str(error)) from error
    if not isinstance(text, str) or not text.strip():
        return None
    if not options.normalize_transcripts:
        return text
    try:
        if normalized := normalize_transcript(text, options.labels):
            return normalized
        cause = "none of its characters is a label"
    except ValueError as error:
        cause = str(error)
    raise record.error(
        f"cannot normalise the transcript {text[:60]!r}: {cause}. "
        "Write it in words, or set normalize_transcripts = false."
    )


def _path(record: Record, folder: Path, name: object, what: str) -> Path:
    if not isinstance(name, str) or not name.strip() or _NOT_IN_A_PATH.search(name):
        raise record.error(f"{what} is {name!r}. Give a path.")
    return folder / name.strip()


def _number(record: Record, values: Mapping[str, Any], key: str, default: float) -> float:
    value = values.get(key)
    if value is None:
        return default
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= float(value) <= _LARGEST_NUMBER:
            return float(value)
    raise record.error(f"{key} is {value!r}. Give a number from 0 to a billion, such as 1.5.")
