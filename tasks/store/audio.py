"""The decoded clips of a split, stored once for all its templates.

They are one more entry of the store, with a value for each source row: its speed variants, the
original first, as float32 samples of their own length.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import cast

import numpy as np
import pyarrow as pa

from ..examples.fingerprints import audio_fingerprint
from ..examples.lazy import LazySplit
from ..prompts.rows import RowBatch
from ..sources.speech_rows import SpeechRows
from ..speech.features import MAX_SAMPLES
from .counts import Counts
from .stored_split import StoredSplit, find_entry

# Seconds of audio per shard, counting all speed variants. A job holds them in memory.
_SECONDS_PER_SHARD = 600


@dataclass(frozen=True)
class StoredAudio:
    stored: StoredSplit

    def variants(self, row: int) -> list[np.ndarray]:
        """The samples of each speed variant, as read-only arrays."""
        entry = self.stored.take(np.array([row]))["variants"][0]
        return [variant.values.to_numpy() for variant in entry.values]

    def clip(self, row: int) -> np.ndarray:
        return self.variants(row)[0]


def find_audio(rows: SpeechRows) -> StoredAudio | None:
    stored = find_entry(audio_fingerprint(rows), partial(_decode, rows))
    return StoredAudio(stored) if stored else None


def make_clips(lazy: LazySplit, batch: RowBatch) -> tuple[pa.Table, Counts]:
    return _decode(cast(SpeechRows, lazy.rows), cast(range, batch.numbers))


def clip_ranges(rows: SpeechRows) -> list[range]:
    groups = np.cumsum(rows.seconds_of_variants()) // _SECONDS_PER_SHARD
    bounds = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(rows)]
    return [range(start, stop) for start, stop in pairwise(bounds)]


def _decode(rows: SpeechRows, numbers: range) -> tuple[pa.Table, Counts]:
    clips = rows.variants_to_keep(numbers)
    long = sum(len(variants[0]) > MAX_SAMPLES for variants in clips)
    column = pa.array(clips, pa.list_(pa.list_(pa.float32())))
    return pa.table({"variants": column}), Counts(len(clips), len(clips), long_clips=long)
