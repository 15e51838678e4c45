"""seqio's cache format: for each task TFRecord files, their descriptions, and then COMPLETED."""

import fnmatch
import functools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..examples.arrays import flat_values
from ..examples.features import feature_schema, task_features
from ..examples.fingerprints import digest
from ..examples.kinds import format_of
from ..examples.lazy import LazySplit
from ..examples.parts import all_parts
from ..experiment.specs import TaskSpec
from ..shares.rates import size_to_record
from ..store.filling import Filled
from ..store.stored_split import StoredSplit
from ..system.checksums import checksum
from ..system.manifest import FileEntry, ManifestError
from ..system.randomness import derive_key, permute, scramble
from ..vocabulary import load_tokenizer
from .encoder import Encoder, FileJob, Target
from .record import (
    CACHE_FILES,
    COMPLETED,
    RECORD,
    TASK_LIST,
    OutputManifest,
    SplitRecord,
    Stats,
    TaskRecord,
    description_names,
)
from .tfrecords import encode_records

# Large, as seqio's own reader opens up to 16 files of each of a mixture's hundreds of tasks.
FILE_BYTES = 2**28
# Examples are gathered and shuffled in large chunks, and encoded in smaller ones.
GATHER_BYTES = 2**25
ENCODE_BYTES = 2**22
# The shuffle keeps runs of neighbouring examples together. Each run may open another shard, so
# limiting their number keeps the time per example constant, however large the split.
_RUNS_PER_GATHER = 256
_SHORTEST_RUN = 16
_NAMES_AND_FRAME_BYTES = 150
# The release whose layout these files have. seqio reads dtypes by it.
_SEQIO_VERSION = "0.0.20"
_DTYPES = {pa.bool_(): "bool", pa.float32(): "float32"}


@dataclass(frozen=True)
class CacheEncoder(Encoder):
    prefix: str = ""

    label = "Caching"

    def locate(self, task: TaskSpec) -> tuple[Path, Path]:
        folder = self.out / (self.prefix + task.name)
        return folder, folder / RECORD

    def open_manifest(self, path: Path, warnings: list[str]) -> OutputManifest:
        """A cache that seqio wrote has files of the same names as ours, but no manifest."""
        place = self.files.place
        if (content := self.files.read(path)) is None:
            if self.files.size(path.with_name(COMPLETED)) is not None:
                raise self.guard.refusal(place(path.with_name(COMPLETED)))
            return OutputManifest("cache")
        try:
            if (manifest := OutputManifest.parse(content)).kind != "cache":
                raise self.guard.refusal(place(path))
            return manifest
        except ManifestError as error:
            if self.files.size(self.out / TASK_LIST / path.parent.name) is None:
                raise self.guard.refusal(place(path)) from None
            warnings.append(f"{place(path)} is damaged ({error}), so the task is cached again.")
        present = self.files.sizes(path.parent)
        ours = (name for pattern in CACHE_FILES for name in fnmatch.filter(present, pattern))
        return OutputManifest("cache", dict.fromkeys(ours))

    def patterns(self, target: Target) -> list[str]:
        return list(CACHE_FILES)

    def plan(self, filled: Filled) -> tuple[dict[str, FileJob | None], str]:
        """There is at least one file, since seqio cannot read a split without."""
        task, split, stored = filled.split.task, filled.split.lazy.name, filled.stored
        size = _example_bytes(filled)
        length = max(_SHORTEST_RUN, min(GATHER_BYTES, FILE_BYTES) // size // _RUNS_PER_GATHER)
        parts = _even_parts(range(len(stored)), math.ceil(len(stored) * size / FILE_BYTES))
        # seqio shuffles within 1,000 examples only, and sources are often sorted by label.
        key = derive_key(stored.fingerprint) if split == "train" else None
        jobs: dict[str, FileJob | None] = dict.fromkeys(description_names(split))
        for number, part in enumerate(parts):
            path = self.locate(task)[0] / f"{split}.tfrecord-{number:05d}-of-{len(parts):05d}"
            jobs[path.name] = CacheJob(task, stored, path, part, length, key, size, filled.audio)
        return jobs, digest(length, len(parts), key)

    def start(self, target: Target, changing: bool) -> TaskRecord:
        self.files.update(self.out / TASK_LIST / target.folder.name, b"")
        if changing and self.files.size(target.folder / COMPLETED) is not None:
            self.files.remove(target.folder / COMPLETED)
        for split in target.asked.keys() & target.current.keys():
            target.current[split].kept_rows = size_to_record(target.task, split)
        return TaskRecord(target.current, target.task.dataset.source.splits())

    def finish(self, target: Target, failed: bool) -> list[str]:
        listed = target.manifest.files
        for split, record in target.current.items():
            lacking = {name for name in record.files if not listed[name]}
            if lacking and lacking <= set(names := description_names(split)):
                for name, content in zip(names, _descriptions(target.task, record), strict=True):
                    self.files.update(target.folder / name, content)
                    listed[name] = FileEntry(len(content), checksum(content))
        target.manifest.write(target.manifest_path, self.files)
        if all(listed.values()) and not failed:
            self.files.update(target.folder / COMPLETED, b"")
        return []


@dataclass(frozen=True)
class CacheJob(FileJob):
    # Its share of the split's examples, counted after their runs are shuffled.
    positions: range
    run_length: int
    # None keeps the source's order.
    shuffle_key: int | None
    # The rough size of one stored example once it is encoded.
    example_bytes: int
    audio: StoredSplit | None

    @property
    def weight(self) -> int:
        return max(1, len(self.positions) * self.example_bytes)

    def encode(self, stored: StoredSplit, path: Path) -> Stats:
        stats, tokenizer = [{"examples": 0}], load_tokenizer(self.task.tokens)
        with path.open("wb") as file:
            for features in self._batches(stored):
                file.write(encode_records(features))
                stats.append(_stats(features, tokenizer.pad_id, tokenizer.eos_id))
        total = _total(stats)
        more = 0 if self.task.score_eval else total["examples"] - len(self.positions)
        return total | ({"earlier_parts": more} if more else {})

    def _batches(self, stored: StoredSplit) -> Iterator[pa.Table]:
        step = max(1, ENCODE_BYTES // self.example_bytes)
        needs_all = self.task.score_eval or self.audio is not None
        format, names = format_of(self.task), feature_schema(self.task).names
        columns = None if needs_all else [*names, *["row", "notes"] * format.is_decoder_only]
        # Most caches need nothing but the store.
        lazy = functools.cache(lambda: LazySplit(self.task.base, self.path.stem))
        for numbers in self._chunks():
            examples = stored.take(numbers, columns)
            for start in range(0, len(numbers), step):
                part = slice(start, start + step)
                own = examples[part]
                if format.are_split(own).any():
                    own = all_parts(lazy(), own)
                yield task_features(self.task, own, numbers[part], self.audio)

    def _chunks(self) -> Iterator[np.ndarray]:
        length, key = self.run_length, self.shuffle_key
        for part in _even_parts(self.positions, math.ceil(self.weight / GATHER_BYTES)):
            runs = np.arange(part.start // length, math.ceil(part.stop / length))
            # A last run that is short stays last.
            whole = len(self.stored) // length
            if key is not None and whole:
                runs[runs < whole] = permute(runs[runs < whole], whole, key)
            numbers = (runs[:, None] * length + np.arange(length)).ravel()
            numbers = numbers[part.start % length :][: len(part)]
            if key is not None:
                numbers = numbers[np.argsort(scramble(numbers.astype(np.uint64) ^ np.uint64(key)))]
            yield numbers


def _example_bytes(filled: Filled) -> int:
    counts = filled.stored.counts
    examples = max(1, counts.examples)
    # An id takes four bytes in a shard, and about two in a record.
    size = (filled.stored.size - 2 * (counts.inputs_tokens + counts.targets_tokens)) / examples
    if filled.audio is not None:
        size += filled.audio.example_bytes
    copies = max(1, filled.counts.examples / examples)
    return math.ceil((size + _NAMES_AND_FRAME_BYTES) * copies)


def _even_parts(whole: range, wanted: int) -> list[range]:
    count = max(1, min(wanted, len(whole)))
    return [whole[len(whole) * i // count : len(whole) * (i + 1) // count] for i in range(count)]


def _stats(features: pa.Table, pad_id: int, eos_id: int) -> Stats:
    """As seqio counts: without EOS and padding."""
    stats = {"examples": len(features)}
    for name in ("inputs", "targets") if len(features) else ():
        values, offsets = flat_values(features[name])
        ids = values.to_numpy()
        special = np.flatnonzero((ids == pad_id) | (ids == eos_id))
        tokens = np.diff(offsets - np.searchsorted(special, offsets))
        stats |= {f"{name}_tokens": int(tokens.sum()), f"{name}_max_tokens": int(tokens.max())}
    return stats


def _total(parts: Iterable[Stats]) -> Stats:
    total: Stats = {}
    for part in parts:
        for name, value in part.items():
            before = total.get(name, 0)
            total[name] = max(before, value) if name.endswith("_max_tokens") else before + value
    return total


def _descriptions(task: TaskSpec, split: SplitRecord) -> list[bytes]:
    """The split's features and its statistics, laid out as seqio lays out its own files."""
    stats = list(filter(None, split.files.values()))
    features = {column.name: _feature(column.type) for column in feature_schema(task)}
    info = {"features": features, "num_shards": len(stats), "seqio_version": _SEQIO_VERSION}
    total = {name: value for name, value in _total(stats).items() if name != "earlier_parts"}
    return [f"{json.dumps(x, sort_keys=True, indent=2)}\n".encode() for x in (info, total)]


def _feature(kind: pa.DataType) -> dict[str, object]:
    shape, kind = ([None], kind.value_type) if pa.types.is_nested(kind) else ([], kind)
    return {"dtype": _DTYPES.get(kind, str(kind)), "shape": shape}
