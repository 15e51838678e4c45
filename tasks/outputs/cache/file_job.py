"""The unit of caching: one TFRecord file of one split."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import xxhash

from ...examples.arrays import flat_values
from ...examples.features import feature_schema, task_features
from ...experiment.specs import TaskSpec
from ...files import atomic_path
from ...randomness import derive_key, permute, scramble
from ...store.prepare import Prepared
from ...store.stored_split import StoredSplit
from ...vocabulary import load_tokenizer
from .record import CachedFile, Stats, merge_stats
from .tfrecords import encode_records

if TYPE_CHECKING:
    from ...store.audio import StoredAudio

# Large, as seqio's own reader opens up to 16 files of each of a mixture's hundreds of tasks.
FILE_BYTES = 2**28
# Examples are gathered and shuffled in large chunks, and encoded in smaller ones.
_GATHER_BYTES = 2**25
_ENCODE_BYTES = 2**22
# The shuffle keeps runs of neighbouring examples together. Each run may open another shard, so
# limiting their number keeps the time per example constant, however large the split.
_RUNS_PER_GATHER = 256
_SHORTEST_RUN = 16
_NAMES_AND_FRAME_BYTES = 150


@dataclass(frozen=True)
class CacheFileJob:
    task: TaskSpec
    # Its input and its output. Their locations do not affect the bytes written.
    stored: StoredSplit
    path: Path
    # Its share of the split's runs, counted after they are shuffled.
    runs: range
    run_length: int
    # None keeps the source's order.
    shuffle_key: int | None
    # The rough size of one stored example once it is encoded.
    example_bytes: int
    # The ids of padding and EOS, passed along because a Beam worker has no vocabulary here.
    uncounted_ids: tuple[int, int]
    audio: "StoredAudio | None" = None

    @property
    def weight(self) -> int:
        return max(1, min(len(self.runs) * self.run_length, len(self.stored)) * self.example_bytes)

    def run(self) -> tuple[CachedFile, str]:
        """Writes the file. Returns its record, and a checksum computed while writing."""
        stats: Stats = {"examples": 0}
        digest = xxhash.xxh3_64()
        with atomic_path(self.path) as scratch, scratch.open("wb") as file:
            for features in self._batches():
                file.write(records := encode_records(features))
                digest.update(records)
                stats = merge_stats([stats, _stats(features, self.uncounted_ids)])
            return CachedFile(file.tell(), stats), digest.hexdigest()

    def _batches(self) -> Iterator[pa.Table]:
        step = max(1, _ENCODE_BYTES // self.example_bytes)
        clip = self.audio.clip if self.audio else None
        columns = None if self.task.score_eval or clip else feature_schema(self.task).names
        for numbers in self._chunks():
            examples = self.stored.take(numbers, columns)
            for start in range(0, len(numbers), step):
                part = slice(start, start + step)
                yield task_features(self.task, examples[part], numbers[part], clip)

    def _chunks(self) -> Iterator[np.ndarray]:
        size, length, key = len(self.stored), self.run_length, self.shuffle_key
        for part in _even_parts(self.runs, math.ceil(self.weight / _GATHER_BYTES)):
            runs = np.arange(part.start, part.stop)
            if key is not None:
                runs = permute(runs, math.ceil(size / length), key)
            numbers = (runs[:, None] * length + np.arange(length)).ravel()
            numbers = numbers[numbers < size]
            if key is not None:
                numbers = numbers[np.argsort(scramble(numbers.astype(np.uint64) ^ np.uint64(key)))]
            yield numbers


def file_jobs(prepared: Prepared, folder: Path) -> list[CacheFileJob]:
    """The files of one split. There is at least one, since seqio cannot read a split without."""
    task, split, stored = prepared.task, prepared.split, prepared.stored
    example_bytes = _example_bytes(prepared)
    gathered = min(_GATHER_BYTES, FILE_BYTES) // example_bytes
    run_length = max(_SHORTEST_RUN, gathered // _RUNS_PER_GATHER)
    runs = range(math.ceil(len(stored) / run_length))
    parts = _even_parts(runs, math.ceil(len(stored) * example_bytes / FILE_BYTES))
    # seqio shuffles within 1,000 examples only, and sources are often sorted by label.
    key = derive_key(stored.fingerprint) if split == "train" else None
    paths = (folder / f"{split}.tfrecord-{n:05d}-of-{len(parts):05d}" for n in range(len(parts)))
    tokenizer = load_tokenizer(task.tokens)
    ids = tokenizer.pad_id, tokenizer.eos_id
    return [
        CacheFileJob(task, stored, path, part, run_length, key, example_bytes, ids, prepared.audio)
        for path, part in zip(paths, parts, strict=True)
    ]


def _example_bytes(prepared: Prepared) -> int:
    counts = prepared.stored.counts
    examples = max(1, counts.examples)
    # An id takes four bytes in the store, and about two in a record.
    size = sum(shard.size for shard in prepared.stored.shards)
    size -= 2 * (counts.inputs_tokens + counts.targets_tokens)
    if clips := prepared.clips:
        from ...speech.options import SAMPLE_RATE

        size += round(4 * SAMPLE_RATE * 3600 * clips.kept_hours * examples / max(1, clips.kept))
    copies = max(1, counts.twin_examples / examples) if prepared.task.score_eval else 1
    return math.ceil((size / examples + _NAMES_AND_FRAME_BYTES) * copies)


def _even_parts(whole: range, wanted: int) -> list[range]:
    count = max(1, min(wanted, len(whole)))
    return [whole[len(whole) * i // count : len(whole) * (i + 1) // count] for i in range(count)]


def _stats(features: pa.Table, uncounted_ids: tuple[int, int]) -> Stats:
    """As seqio counts: without EOS and padding."""
    stats = {"examples": len(features)}
    for name in ("inputs", "targets") if len(features) else ():
        values, offsets = flat_values(features[name])
        ids = values.to_numpy()
        special = np.flatnonzero((ids == uncounted_ids[0]) | (ids == uncounted_ids[1]))
        tokens = np.diff(offsets - np.searchsorted(special, offsets))
        stats |= {f"{name}_tokens": int(tokens.sum()), f"{name}_max_tokens": int(tokens.max())}
    return stats
