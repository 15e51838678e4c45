"""Arrow copies of local files, made once and found again by content."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ..system import log
from ..system.home_cache import read_cached, record_path
from ..system.migrations import copy_fingerprint
from ..system.progress import spinner, status
from ..system.text_files import COMPRESSIONS
from .arrow.file import ArrowFile, kept_files
from .contents import content_hash, unchanged
from .formats import JSON_SUFFIXES, reader
from .formats.options import ReadOptions
from .layout import suffix_of

# Change a format's entry with its reader, so that its files are copied again.
_READER_VERSIONS = {"jsonl": ["as written"], "csv": ["2"], "tsv": ["2"], "xlsx": ["2"]}
_SHOW_PROGRESS_BYTES = 2**25


def count_rows(path: Path, options: ReadOptions) -> int:
    count = getattr(reader(suffix_of(path)), "count", None)
    # A compressed file would be unpacked again for each count.
    if count and path.suffix.lower() not in COMPRESSIONS:
        return int(count(path))
    return sum(_copy_of(path, content_hash(path), options).lengths)


def arrow_copies(paths: Sequence[Path], options: ReadOptions) -> list[ArrowFile]:
    """Arrow copies of a split's files. JSON files whose columns differ share one copy."""
    hashes = list(map(content_hash, paths))
    copies = [_copy_of(path, content, options) for path, content in zip(paths, hashes, strict=True)]
    if len(paths) > 1 and set(map(suffix_of, paths)) in [{each} for each in JSON_SUFFIXES]:
        first, *others = (copy.schema for copy in copies)
        share_a_column = all(set(other.names) & set(first.names) for other in others)
        if share_a_column and any(other != first for other in others):
            record = record_path("copies", "together", [copy.fingerprint for copy in copies])
            return [_converted(record, paths, hashes, options)]
    return copies


def _copy_of(path: Path, content: str, options: ReadOptions) -> ArrowFile:
    suffix = suffix_of(path)
    options = options.for_format(suffix)
    key = (suffix, content, *options.stated().items())
    record = record_path("copies", *key, *_READER_VERSIONS.get(suffix, ()))
    copy = _converted(record, [path], [content], options)
    return replace(copy, fingerprint=copy_fingerprint(key, copy.schema.metadata))


def kept_copy(record: Path, batches: Iterable[pa.RecordBatch], origin: str) -> ArrowFile:
    """The copy that `record` describes. If there is none, it is written from `batches`."""

    def write() -> list[ArrowFile]:
        target = record.with_suffix(".arrow")
        if read_cached(record) and target.exists():
            log.warn(f"{target}, the copy of {origin}, is damaged, and is made again.")
        return [ArrowFile.write(target, batches, record.stem, origin)]

    return kept_files(record, write)[0]


def _converted(
    record: Path, paths: Sequence[Path], hashes: Sequence[str], options: ReadOptions
) -> ArrowFile:
    def batches() -> Iterator[pa.RecordBatch]:
        with unchanged(paths, hashes):
            read = reader(suffix_of(paths[0])).read(*paths, options=options)
            is_large = sum(path.stat().st_size for path in paths) > _SHOW_PROGRESS_BYTES
            yield from _with_progress(paths[0], read) if is_large else read

    return kept_copy(record, batches(), ", ".join(map(str, paths)))


def _with_progress(path: Path, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    status(f"Copying {path} to Arrow (first use only)")
    rows = 0
    with spinner("Reading") as update:
        for batch in batches:
            rows += batch.num_rows
            update(f"{rows:,} rows")
            yield batch
