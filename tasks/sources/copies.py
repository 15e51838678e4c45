"""Arrow copies of local files, made once and found again by content."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ..errors import PromptmixError, SourceError
from ..progress import spinner, status
from ..tables import COMPRESSIONS
from .arrow.file import ArrowFile
from .contents import content_hash, unchanged
from .formats import JSON_SUFFIXES, reader
from .formats.options import ReadOptions
from .layout import suffix_of
from .records import making, recall, record_path, remember, remember_if_possible

_log = logging.getLogger("promptmix")

_SHOW_PROGRESS_BYTES = 2**25


def count_rows(path: Path, options: ReadOptions) -> int:
    count = getattr(reader(suffix_of(path)), "count", None)
    # A compressed file would be unpacked again for each count.
    if count and path.suffix.lower() not in COMPRESSIONS:
        return int(count(path))
    return sum(_copy_of(path, content_hash(path), options).lengths)


def arrow_copies(paths: Sequence[Path], options: ReadOptions) -> list[ArrowFile]:
    """Arrow copies of a split's files. JSON files whose column types differ share one copy."""
    hashes = list(map(content_hash, paths))
    copies = [_copy_of(path, content, options) for path, content in zip(paths, hashes, strict=True)]
    if len(paths) > 1 and set(map(suffix_of, paths)) in [{each} for each in JSON_SUFFIXES]:
        first, *others = (copy.schema for copy in copies)
        same_columns = all(set(other.names) == set(first.names) for other in others)
        if same_columns and any(other != first for other in others):
            note = record_path("copies", "together", [copy.fingerprint for copy in copies])
            return [_converted(note, paths, hashes, options)]
    return copies


def _copy_of(path: Path, content: str, options: ReadOptions) -> ArrowFile:
    suffix = suffix_of(path)
    options = options.for_format(suffix)
    key = (suffix, content, *options.stated().items())
    if suffix in ("csv", "tsv") and not options.stated() and _was_misread(path, content, key):
        key = (*key, "quotes as text")
    fingerprint = record_path("copies", *key).stem
    # What 0.2.0 copied from JSON Lines has the first name, and may hold other values.
    note = record_path("copies", *key, *["as written"] * (suffix == "jsonl"))
    return replace(_converted(note, [path], [content], options), fingerprint=fingerprint)


def _was_misread(path: Path, content: str, key: tuple[object, ...]) -> bool:
    """Whether 0.2.0 merged this table's rows by pairing quotes. Raises if that is ambiguous."""
    note = record_path("tables", *key)
    if not isinstance(misread := recall(note), bool):
        with unchanged([path], [content]), _as_source_error():
            misread = bool(reader("csv").has_paired_quotes(path))
        remember_if_possible(note, misread)
    return misread


def kept_copy(note: Path, batches: Iterable[pa.RecordBatch], origin: str) -> ArrowFile:
    """The copy that `note` describes. If there is none, it is written from `batches`."""
    if copy := ArrowFile.from_record(recall(note), note.parent):
        return copy
    with making(note):
        if copy := ArrowFile.from_record(record := recall(note), note.parent):
            return copy
        target = note.with_suffix(".arrow")
        if record and target.exists():
            _log.warning("%s, the copy of %s, is damaged, and is made again.", target, origin)
        copy = ArrowFile.write(target, batches, note.stem, origin)
        remember(note, copy.to_record(note.parent))
        return copy


def _converted(
    note: Path, paths: Sequence[Path], hashes: Sequence[str], options: ReadOptions
) -> ArrowFile:
    def batches() -> Iterator[pa.RecordBatch]:
        with unchanged(paths, hashes), _as_source_error():
            read = reader(suffix_of(paths[0])).read(*paths, options=options)
            is_large = sum(path.stat().st_size for path in paths) > _SHOW_PROGRESS_BYTES
            yield from _with_progress(paths[0], read) if is_large else read

    return kept_copy(note, batches(), ", ".join(map(str, paths)))


@contextmanager
def _as_source_error() -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise
    except PromptmixError as error:
        raise SourceError(str(error)) from error


def _with_progress(path: Path, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    status(f"Copying {path} to Arrow (first use only)")
    rows = 0
    with spinner("Reading") as update:
        for batch in batches:
            rows += batch.num_rows
            update(f"{rows:,} rows")
            yield batch
