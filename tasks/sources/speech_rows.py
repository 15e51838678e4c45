"""The clips of a speech dataset's split, as rows."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..speech.manifest import ClipManifest, Entry, Variant, read_manifests
from ..speech.options import SAMPLE_RATE, SpeechOptions
from ..system.errors import SourceError
from ..system.home_cache import cached, record_path, rows_digest
from ..system.progress import progress
from .arrow.file import ArrowFile
from .contents import Stamp, changed_while_read, content_hash, hash_file, unchanged
from .copies import kept_copy
from .facts import Repairs
from .formats.binary import empty_batch
from .formats.json.shape import json_table
from .json_columns import is_json
from .rows import Rows


class SpeechRows(Rows):
    """A row has `transcript`, `duration`, `file_name` and the manifest's other fields."""

    def __init__(self, paths: tuple[Path, ...], options: SpeechOptions, repairs: Repairs) -> None:
        self._listing = listing = _listing(paths, options)
        self.manifest = listing.manifest
        # Covers only the audio, so that correcting a transcript does not decode the clips again.
        self.audio_fingerprint = listing.audio_fingerprint
        super().__init__(listing.origin, listing.copies, repairs)
        self.fingerprint = rows_digest(self.fingerprint, self.audio_fingerprint, options.reading())

    def first(self, count: int) -> Self:
        return super().first(count)._with_clips(np.arange(count)) if count < len(self) else self

    def subset(self, numbers: np.ndarray) -> Self:
        subset = super().subset(numbers)._with_clips(numbers)
        subset.manifest = replace(subset.manifest, dropped={}, dropped_seconds={})
        return subset

    def _with_clips(self, numbers: np.ndarray) -> Self:
        entries = tuple(self.manifest.entries[n] for n in numbers)
        self.manifest = replace(self.manifest, entries=entries)
        self.audio_fingerprint = rows_digest(self.audio_fingerprint, numbers.tolist())
        return self

    def audio(self, row_number: int) -> np.ndarray:
        entry = self.manifest.entries[row_number]
        return self.manifest.samples(entry, entry.variant())

    def variants(self, row_number: int) -> list[np.ndarray]:
        """The samples of each speed variant, those of `audio` first."""
        entry = self.manifest.entries[row_number]
        return [self.manifest.samples(entry, variant) for variant in _normal_first(entry)]

    def variants_to_keep(self, row_numbers: range) -> list[list[np.ndarray]]:
        """The `variants` of each row. Raises if the audio no longer matches `audio_fingerprint`."""
        entries = map(self.manifest.entries.__getitem__, row_numbers)
        files = {item.path for entry in entries for item in entry.variants}
        if self._listing.changed(files):  # Perhaps only their timestamps changed.
            listing = _listing(self._listing.paths, self.manifest.options)
            if listing.audio_fingerprint != self._listing.audio_fingerprint:
                raise changed_while_read(min(self._listing.changed(files)))
            self._listing = listing
        clips = list(map(self.variants, row_numbers))
        if changed := self._listing.changed(files):
            raise changed_while_read(min(changed))
        return clips

    def seconds_of_variants(self) -> list[float]:
        """For each row, the total duration of its variants."""
        return [sum(item.duration for item in entry.variants) for entry in self.manifest.entries]

    def count_longer_than(self, samples: int) -> int:
        """Counts clips by the manifest's durations, which include silence that may be trimmed."""
        durations = (entry.variant().duration for entry in self.manifest.entries)
        return sum(duration * SAMPLE_RATE > samples for duration in durations)


def count_clips(paths: tuple[Path, ...], options: SpeechOptions) -> int:
    """The clips that the manifests keep. No audio is hashed, so that a plan stays quick."""
    return _manifest(paths, options, tuple(map(content_hash, paths))).kept


class _ClipListing:
    """Manifests as read, with digests that hold no path."""

    def __init__(
        self, paths: tuple[Path, ...], options: SpeechOptions, contents: tuple[str, ...]
    ) -> None:
        self.paths, self.origin = paths, ", ".join(map(str, paths))
        self.manifest = _manifest(paths, options, contents)
        entries = self.manifest.entries
        self._table = _as_table(entries)
        self._stamps = self._stamp(dict.fromkeys(item.path for e in entries for item in e.variants))
        numbers = {path: number for number, path in enumerate(self._stamps)}
        clips = [
            [entry.offset, *((numbers[item.path], item.duration) for item in _normal_first(entry))]
            for entry in entries
        ]
        record = record_path("hashes", self.origin, rows_digest(list(self._stamps.values())))
        audio = cached(record, self._hash_files)
        self.audio_fingerprint = rows_digest(audio, clips, options.trim_silence)
        self.values_fingerprint = rows_digest(list(map(_values, entries)))

    def copies(self) -> list[ArrowFile]:
        schema = self._table.schema
        # 0.2.0 merged the keys of JSON values, so its copy cannot be reused.
        marks = ["as written"] if any(map(is_json, schema.types)) else []
        record = record_path("copies", "manifest", self.values_fingerprint, *marks)
        return [kept_copy(record, [empty_batch(schema), *self._table.to_batches()], self.origin)]

    def is_current(self) -> bool:
        return not self.changed(self._stamps)

    def changed(self, files: Iterable[Path]) -> list[Path]:
        return [path for path, stamp in self._stamp(files).items() if stamp != self._stamps[path]]

    def _stamp(self, files: Iterable[Path]) -> dict[Path, Stamp]:
        try:
            return {path: Stamp.of(path) for path in files}
        except OSError as error:
            raise SourceError(
                f"{error.filename}: cannot read this audio file of {self.origin} "
                f"({error.strerror}). Correct its path in the manifest, or set data_dir."
            ) from error

    def _hash_files(self) -> str:
        hashes = []
        with progress("Hashing audio files", len(self._stamps)) as advance:
            for path in self._stamps:
                hashes.append(hash_file(path))
                advance(1)
        return rows_digest(hashes)


def _listing(paths: tuple[Path, ...], options: SpeechOptions) -> _ClipListing:
    """Read once in a process: every task opens its split, and normalising is slow."""
    key = (paths, options, tuple(map(content_hash, paths)))
    if not _read(*key).is_current():
        _read.cache_clear()
        _manifest.cache_clear()  # It may hold durations that were read from the audio.
    return _read(*key)


_read = functools.lru_cache(maxsize=16)(_ClipListing)


@functools.lru_cache(maxsize=16)
def _manifest(
    paths: tuple[Path, ...], options: SpeechOptions, contents: tuple[str, ...]
) -> ClipManifest:
    with unchanged(paths, contents):
        return read_manifests(paths, options)


def _normal_first(entry: Entry) -> list[Variant]:
    normal = entry.variant()
    return sorted(entry.variants, key=lambda variant: variant is not normal)


def _values(entry: Entry) -> dict[str, Any]:
    own = {"transcript": entry.transcript or "", "duration": entry.duration}
    return {"file_name": entry.variant().path.name, **entry.fields, **own}


def _as_table(entries: Sequence[Entry]) -> pa.Table:
    first_columns = ("", dict.fromkeys(("transcript", "duration", "file_name")))
    rows = [first_columns, *((str(entry.place), _values(entry)) for entry in entries)]
    return json_table((row, 0) for row in rows).slice(1)
