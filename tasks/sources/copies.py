"""Arrow copies of local files, made once and found again by content."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ..errors import PromptmixError, SourceError
from ..files import atomic_path
from ..tables import COMPRESSIONS
from .arrow_file import ArrowFile
from .formats import JSON_SUFFIXES, reader
from .formats.options import ReadOptions
from .json_columns import types_within
from .layout import suffix_of
from .records import making, recall, record_path, remember

_ALWAYS_HASH_BYTES = 2**20
_SHOW_PROGRESS_BYTES = 2**25


def count_rows(path: Path, options: ReadOptions) -> int:
    count = getattr(reader(suffix_of(path)), "count", None)
    # A compressed file would be unpacked again for each count.
    if count and path.suffix.lower() not in COMPRESSIONS:
        return int(count(path))
    return sum(arrow_copy(path, options).lengths)


def arrow_copies(paths: Sequence[Path], options: ReadOptions) -> list[ArrowFile]:
    """For the files of one split. JSON files whose columns differ in type get one copy together."""
    copies = [arrow_copy(path, options) for path in paths]
    if len(paths) > 1 and set(map(suffix_of, paths)) in [{each} for each in JSON_SUFFIXES]:
        first, *others = (copy.schema() for copy in copies)
        same_columns = all(set(other.names) == set(first.names) for other in others)
        if same_columns and any(other != first for other in others):
            note = record_path("copies", "together", [copy.fingerprint for copy in copies])
            return [kept_copy(note, lambda target: _convert(paths, options, target))]
    return copies


def arrow_copy(path: Path, options: ReadOptions) -> ArrowFile:
    suffix = suffix_of(path)
    options = options.for_format(suffix)
    key = (suffix, content_hash(path), *options.stated().items())
    if suffix in ("csv", "tsv") and not options.stated() and _was_misread(path, key):
        key = (*key, "quotes as text")
    note = first_note = record_path("copies", *key)
    if suffix == "jsonl":
        # 0.2.0 merged the keys of objects, and made floats of integers that stood among floats.
        old = ArrowFile.from_record(recall(note), note.parent)
        if old and not any(map(_may_be_merged, old.schema().types)):
            return old
        note = record_path("copies", *key, "as written")
    copy = kept_copy(note, lambda target: _convert([path], options, target))
    # `Rows` changes the fingerprint of a file that is read differently.
    return replace(copy, fingerprint=first_note.stem)


def _was_misread(path: Path, key: tuple[object, ...]) -> bool:
    """Whether 0.2.0 merged the rows of this table. It raises where 0.2.0 had to guess."""
    note = record_path("tables", *key)
    if not isinstance(misread := recall(note), bool):
        with _as_source_error():
            misread = bool(reader("csv").has_paired_quotes(path))
        with suppress(SourceError):  # A home that is read-only may hold the copy all the same.
            remember(note, misread)
    return misread


def _may_be_merged(kind: pa.DataType) -> bool:
    return any(pa.types.is_struct(t) or pa.types.is_floating(t) for t in types_within(kind))


def kept_copy(note: Path, write: Callable[[Path], None]) -> ArrowFile:
    """The copy that `note` describes, written first if there is none."""
    if copy := ArrowFile.from_record(recall(note), note.parent):
        return copy
    with making(note):
        if copy := ArrowFile.from_record(recall(note), note.parent):
            return copy
        target = note.with_suffix(".arrow")
        with atomic_path(target) as scratch:
            write(scratch)
        copy = ArrowFile.index(target, fingerprint=note.stem)
        remember(note, copy.to_record(note.parent))
        return copy


def content_hash(path: Path) -> str:
    try:
        stat = path.stat()
        times = (stat.st_mtime_ns, stat.st_ctime_ns)
        note = record_path("hashes", str(path), stat.st_ino, stat.st_size, times)
        # A small file can be rewritten within one tick of the clock, and is quick to hash.
        large = stat.st_size > _ALWAYS_HASH_BYTES
        if large and isinstance(known := recall(note), str):
            return known
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}. Check the path.") from error
    if large:
        remember(note, content)
    return content


def _convert(paths: Sequence[Path], options: ReadOptions, target: Path) -> None:
    batches = reader(suffix_of(paths[0])).read(*paths, options=options)
    if sum(path.stat().st_size for path in paths) > _SHOW_PROGRESS_BYTES:
        batches = _with_progress(paths[0], batches)
    write_batches(target, batches)


def write_batches(target: Path, batches: Iterator[pa.RecordBatch]) -> None:
    with _as_source_error():
        first = next(batches)
        with pa.OSFile(str(target), "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)


@contextmanager
def _as_source_error() -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise
    except PromptmixError as error:
        raise SourceError(str(error)) from error


def _with_progress(path: Path, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    from rich.console import Console

    print(f"Copying {path} to Arrow, once", file=sys.stderr)
    rows = 0
    with Console(stderr=True).status("Reading") as status:
        for batch in batches:
            rows += batch.num_rows
            status.update(f"{rows:,} rows")
            yield batch
