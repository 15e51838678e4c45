"""The decoded clips of a split, stored once for all its templates.

They are one more folder of the store, with an entry for each source row: its speed variants,
the original first, as float32 samples of their own length.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..errors import SourceError
from ..examples.fingerprints import AUDIO_RECIPE, audio_fingerprint
from ..experiment.specs import DatasetSpec
from ..jobs import Runner
from ..sources import Source
from ..sources.speech_rows import SpeechRows
from ..speech.features import MAX_SAMPLES
from .reusing import check_entry
from .shard_job import JobFailure, open_rows
from .shards import Counts, Shard, find_shard, shard_name, write_table
from .stored_split import Label, StoredSplit, find_stored

# Seconds of audio per shard, counting all speed variants. A job holds them in memory.
_SECONDS_PER_SHARD = 600


@dataclass(frozen=True)
class StoredAudio:
    stored: StoredSplit
    # Whether the store had all of it already.
    reused: bool = True

    def variants(self, row: int) -> list[np.ndarray]:
        """The samples of each speed variant, as read-only arrays."""
        entry = self.stored.take(np.array([row]))["variants"][0]
        return [variant.values.to_numpy() for variant in entry.values]

    def clip(self, row: int) -> np.ndarray:
        return self.variants(row)[0]


@dataclass(frozen=True)
class ClipCounts:
    """Counts from a split's manifests. A clip that they drop never becomes a row."""

    kept: int
    kept_hours: float
    # By reason.
    dropped: dict[str, int]
    dropped_hours: float
    over_30_s: int


def count_clips(rows: SpeechRows, audio: StoredAudio) -> ClipCounts:
    manifest = rows.manifest
    return ClipCounts(
        kept=manifest.kept,
        kept_hours=manifest.kept_seconds / 3600,
        dropped=dict(manifest.dropped),
        dropped_hours=sum(manifest.dropped_seconds.values()) / 3600,
        over_30_s=audio.stored.counts.clipped,
    )


@dataclass(frozen=True)
class AudioJob:
    source: Source
    split: str
    rows_fingerprint: str
    rows: range
    path: Path

    @property
    def weight(self) -> int:
        return max(1, len(self.rows))

    def run(self) -> Shard | JobFailure:
        """The shard, or what is wrong with one of its files."""
        try:
            made = _open_and_decode(self.source, self.split, self.rows_fingerprint, self.rows)
        except SourceError as error:
            return JobFailure(str(error))
        return write_table(self.path, *made)


def find_audio(rows: SpeechRows, root: Path) -> StoredAudio | None:
    stored = find_stored(root / audio_fingerprint(rows), partial(_decode, rows))
    return StoredAudio(stored) if stored else None


def store_audio(
    dataset: DatasetSpec, split: str, rows: SpeechRows, runner: Runner, root: Path
) -> StoredAudio:
    """Decodes what the store lacks."""
    folder, name = root / audio_fingerprint(rows), f"{dataset.label} (audio)"
    remake = partial(_open_and_decode, dataset.source, split, rows.fingerprint)
    found, reused = check_entry(folder, remake)
    if found is not None:
        return StoredAudio(found, reused)
    Label(name, split, AUDIO_RECIPE).write(folder)
    shards = {part: find_shard(folder / shard_name(part)) for part in _shard_ranges(rows)}
    jobs = [
        AudioJob(dataset.source, split, rows.fingerprint, part, folder / shard_name(part))
        for part, shard in shards.items()
        if shard is None
    ]
    problems = {}
    for position, result in runner.run(f"Decoding {dataset.label}", jobs):
        if isinstance(result, JobFailure):
            problems[position] = result
        else:
            shards[jobs[position].rows] = result
    if problems:
        raise SourceError(problems[min(problems)].message)
    stored = StoredSplit(folder, name, split, tuple(filter(None, shards.values())), remake=remake)
    stored.commit()
    return StoredAudio(stored, reused=False)


def _open_and_decode(
    source: Source, split: str, fingerprint: str, numbers: range
) -> tuple[pa.Table, Counts]:
    rows = open_rows(source, split, fingerprint)
    assert isinstance(rows, SpeechRows)
    return _decode(rows, numbers)


def _decode(rows: SpeechRows, numbers: range) -> tuple[pa.Table, Counts]:
    clips = rows.variants_to_keep(numbers)
    cut = sum(len(variants[0]) > MAX_SAMPLES for variants in clips)
    column = pa.array(clips, pa.list_(pa.list_(pa.float32())))
    return pa.table({"variants": column}), Counts(len(clips), len(clips), clipped=cut)


def _shard_ranges(rows: SpeechRows) -> list[range]:
    groups = np.cumsum(rows.seconds_of_variants()) // _SECONDS_PER_SHARD
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(rows)]
    return [range(start, stop) for start, stop in pairwise(bounds)]
