"""The clips that manifests list, filtered and counted. Audio is not decoded here."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..system.errors import SourceError
from ..system.text_files import read_lines
from .audio import audio_duration, load_audio
from .options import SpeechOptions
from .transcripts import normalize_transcript

_TRANSCRIPT_KEYS = {"transcript", "text_filepath"}
_OWN_KEYS = {*_TRANSCRIPT_KEYS, "original_duration", "files", "offset"}
_KNOWN_KEYS = {*_OWN_KEYS, "audio_filepath", "duration", "text"}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[]{"])')
_SPACE = re.compile(r"\s*")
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
class ClipManifest:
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

    def samples(self, entry: Entry, variant: Variant) -> np.ndarray:
        rate, trim = self.options.sample_rate, self.options.trim_silence
        return load_audio(variant.path, entry.offset, variant.duration, rate, trim)


def read_manifests(
    paths: str | Path | Iterable[str | Path], options: SpeechOptions | None = None
) -> ClipManifest:
    """Reads manifests and joins them, in order.

    A manifest is Jasper's JSON list, NeMo's JSON Lines, or a list of audio files, one on each line.
    An entry may give an `offset`, and `text_filepath` in place of its transcript. Times are in
    seconds, and a missing duration is read from the audio file.

    Args:
        paths: One manifest, or several.
        options: How to filter the clips and normalise the transcripts. None uses the defaults.

    Returns:
        A `ClipManifest` with `entries`, `kept` and `kept_seconds`, and with `dropped` and
            `dropped_seconds` by reason. `SpeechOptions` names the reasons. One more is
            `no_transcript`: an entry has none, although others in its manifest do.
    """
    options = options or SpeechOptions()
    data_dir = os.path.expanduser(options.data_dir)  # noqa: PTH111 (Path's raises on ~nobody)
    entries: list[Entry] = []
    dropped, seconds = Counter[str](), defaultdict[str, float](float)
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        folder = (path.parent / data_dir).resolve()
        records = list(_read_records(path))
        if not records:
            raise SourceError(f"{path}: the manifest is empty. List at least one clip.")
        transcribed = any(_TRANSCRIPT_KEYS & record.keys() for _, record in records)
        for place, record in records:
            try:
                entry = _entry(place, record, folder, options)
                reason = _reason_to_drop(entry, len(entries), options)
                if transcribed and not reason:
                    entry = replace(entry, transcript=_transcript(record, folder, options))
                    reason = None if entry.transcript else "no_transcript"
            except SourceError as error:
                raise SourceError(f"{place}: {error}") from error
            if reason:
                dropped[reason] += 1
                seconds[reason] += entry.duration
            else:
                entries.append(entry)
    if options.sort_by_duration:
        entries.sort(key=lambda entry: entry.duration)
    return ClipManifest(tuple(entries), dict(dropped), dict(seconds), options)


def _read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each entry's place, and its values in Jasper's layout."""
    text = "".join(read_lines(path))
    # The content decides the layout, since NeMo's JSON Lines are usually named `.json`.
    is_json = _JSON_START.match(text) or ".json" in path.name.lower()
    for place, item in _json_items(path, text) if is_json else _listed_files(path, text):
        if isinstance(item, str):
            item = {"audio_filepath": item}
        elif isinstance(item, dict):
            # Known keys may be in any case. `Text` stays too, for templates that spell it so.
            item = {key.lower(): item[key] for key in item if key.lower() in _KNOWN_KEYS} | item
        if not isinstance(item, dict) or not {"files", "audio_filepath"} & item.keys():
            raise SourceError(
                f"{place}: the entry names no audio. Give it `files`, as in a Jasper manifest, "
                "or `audio_filepath`, as in NeMo's."
            )
        if "audio_filepath" in item:
            variant = {"fname": item.pop("audio_filepath"), "duration": item.pop("duration", None)}
            item["files"] = [variant]
            if "text" in item:
                item.setdefault("transcript", item.pop("text"))
        yield place, item


def _listed_files(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if name := line.strip():
            yield f"{path}:{number}", name


def _json_items(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The members of each list in the file, and the values outside any."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", line), getattr(error, "msg", "too deep or long")
            raise SourceError(
                f"{path}:{line}: this is not valid JSON ({cause}). "
                "Write a list of entries, or one entry on each line."
            ) from error
        if isinstance(value, list):
            yield from ((f"{path}: entry {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}:{line}", value


def _entry(place: str, record: dict[str, Any], folder: Path, options: SpeechOptions) -> Entry:
    """Without its transcript, since normalising is slow and the clip may be dropped."""
    files, offset = record["files"], _number(record, "offset", 0.0)
    if not (isinstance(files, list) and files and all(isinstance(item, dict) for item in files)):
        raise SourceError("`files` lists no recording. Give each an fname, duration and speed.")
    variants = tuple(_variant(item, folder, offset) for item in files)
    normal = min(variants, key=lambda variant: abs(variant.speed - 1))
    duration = _number(record, "original_duration", normal.duration * normal.speed)
    if options.ignore_offline_speed_perturbation:
        variants = tuple(variant for variant in variants if variant.speed == 1)
    fields = {key: value for key, value in record.items() if key not in _OWN_KEYS}
    return Entry(None, duration, offset, variants, fields, place)


def _variant(item: dict[str, Any], folder: Path, offset: float) -> Variant:
    path = _path(folder, item.get("fname"), "the audio file's name")
    if not (duration := _number(item, "duration", 0.0)):
        if offset > (seconds := audio_duration(path)):
            raise SourceError(
                f"offset is {offset:g}, but {path} ends at {seconds:.2f} s. Give it in seconds."
            )
        duration = seconds - offset
    if not (speed := _number(item, "speed", 1.0)):
        raise SourceError("speed is 0. Give a rate, such as 1.0 for normal speed.")
    return Variant(path, duration, speed)


def _reason_to_drop(entry: Entry, kept: int, options: SpeechOptions) -> str | None:
    if not entry.variants:
        return "no_normal_speed"
    by_variant = options.pad_to_max_duration and not options.ignore_offline_speed_perturbation
    duration = max(variant.duration for variant in entry.variants) if by_variant else entry.duration
    if duration < options.min_duration:
        return "too_short"
    if duration > options.max_duration:
        return "too_long"
    return "over_max_utts" if 0 < options.max_utts <= kept else None


def _transcript(record: dict[str, Any], folder: Path, options: SpeechOptions) -> str | None:
    text, name = record.get("transcript"), record.get("text_filepath")
    if text in (None, "") and name:
        text = "".join(read_lines(_path(folder, name, "text_filepath"))).replace("\n", "")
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
    raise SourceError(
        f"cannot normalise the transcript {text[:60]!r}: {cause}. "
        "Write it in words, or set normalize_transcripts = false."
    )


def _path(folder: Path, name: object, what: str) -> Path:
    if not isinstance(name, str) or not name.strip() or _NOT_IN_A_PATH.search(name):
        raise SourceError(f"{what} is {name!r}. Give a path.")
    return folder / name.strip()


def _number(values: Mapping[str, Any], key: str, default: float) -> float:
    value = values.get(key)
    if value is None:
        return default
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= float(value) <= _LARGEST_NUMBER:
            return float(value)
    raise SourceError(f"{key} is {value!r}. Give a number from 0 to a billion, such as 1.5.")
