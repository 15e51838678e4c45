"""Random access to one split."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ..errors import SourceError
from .arrow_file import ArrowFile, UnreadableCopyError
from .columns import Column, plan_columns
from .facts import Repairs
from .gather import Gatherer
from .json_columns import holds_json, is_json
from .mending import Opener, mended_copies
from .records import rows_digest

_BATCHES_PER_MAP = 32
# Opening a batch costs as much as gathering this many rows, and gathering has a fixed cost too.
_ROWS_WORTH_A_BATCH = 16
_FEW_BATCHES = 2
# More than one, since another process may replace a copy just after this one has.
_MAX_RETRIES = 3

_Result = TypeVar("_Result")


class Rows:
    """The rows of a split, repaired.

    No file stays open or mapped between calls. A table keeps only its own pages resident, for
    as long as it lives, so memory does not grow with the rows read or the splits open.
    A copy that proves damaged is made again.
    """

    def __init__(self, origin: str, open_files: Opener, repairs: Repairs) -> None:
        self._origin, self._open_files, self._repairs = origin, open_files, repairs
        self._use(files := open_files())
        self._length = int(self._starts[-1])

        self.columns: tuple[str, ...] = tuple(self._columns)
        self.class_names: dict[str, tuple[str, ...]] = {
            name: column.classes for name, column in self._columns.items() if column.classes
        }
        # 0.2.0 read JSON columns differently, so examples that it made from them must go stale.
        marks = ["JSON as written"] if any(map(holds_json, self._schema.types)) else []
        copies = [file.fingerprint for file in files]
        self.fingerprint: str = rows_digest(copies, astuple(repairs), *marks)
        # The mean size of a row, over all columns.
        self.row_bytes: int = max(1, sum(file.size for file in files) // max(1, len(self)))

    def _use(self, files: Sequence[ArrowFile]) -> None:
        self._files, self._schema = files, files[0].schema
        if any(file.schema != self._schema for file in files[1:]):
            raise SourceError(
                f"{self._origin}: the files differ in columns or types. Save them alike."
            )
        self._columns = plan_columns(self._origin, self._schema, self._repairs)
        self._batches = [(n, offset) for n, file in enumerate(files) for offset in file.offsets]
        self._first_batches = np.cumsum([0, *(len(file.offsets) for file in files)])
        self._starts = np.cumsum([0, *(length for file in files for length in file.lengths)])
        self._gatherers: dict[int, Gatherer] = {}

    def __len__(self) -> int:
        return self._length

    def first(self, count: int) -> "Rows":
        if count >= len(self):
            return self
        first = copy.copy(self)
        first._length = count
        first.fingerprint = rows_digest(self.fingerprint, "first", count)
        return first

    def read(self, start: int, stop: int, columns: Iterable[str] | None = None) -> pa.Table:
        """The rows `start:stop`, as a slice would pick them, without copying."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return self._read_with_retries(columns, lambda chosen: self._read(start, stop, chosen))

    def _read(self, start: int, stop: int, chosen: dict[str, Column]) -> pa.Table:
        pieces = []
        if start < stop:
            first, last = self._batch_of(np.array([start, stop - 1])).tolist()
            numbers = range(first, last + 1)
            for number, batch in zip(numbers, self._load(numbers, chosen), strict=True):
                offset = int(self._starts[number])
                pieces.append(batch[max(start - offset, 0) : stop - offset])
        table = pa.Table.from_batches(pieces, self._schema_of(chosen))
        return self._repair(table, chosen, range(start, stop))

    def take(self, indices: npt.ArrayLike, columns: Iterable[str] | None = None) -> pa.Table:
        """The rows at `indices`, in that order. Only those rows are read and copied."""
        rows = np.asarray(indices, dtype=np.int64)
        if not len(rows):
            return self.read(0, 0, columns)
        if rows.min() < 0 or rows.max() >= len(self):
            raise IndexError(f"{self._origin} has rows 0 to {len(self) - 1} only")
        return self._read_with_retries(columns, lambda chosen: self._take(rows, chosen))

    def _take(self, rows: npt.NDArray[np.int64], chosen: dict[str, Column]) -> pa.Table:
        if not chosen:
            return _without_columns(len(rows))
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        batches = self._batch_of(ascending)
        within = ascending - self._starts[batches]
        pieces = []
        for number, part in equal_runs(np.searchsorted(self._first_batches, batches, "right") - 1):
            pieces += self._take_from_file(number, batches[part], within[part], chosen)
        table = pa.Table.from_batches(pieces).take(_as_arrow(np.argsort(order)))
        return self._repair(table, chosen, rows)

    def has_nulls(self, columns: Iterable[str]) -> bool:
        """Whether a value may be missing in those columns, at any depth. It reads only counts."""
        return self._read_with_retries(columns, self._has_nulls)

    def _has_nulls(self, chosen: dict[str, Column]) -> bool:
        batches = self._load(range(len(self._batches)), chosen, counts_only=True)
        return any(_has_nulls(column) for batch in batches for column in batch.columns)

    def audio(self, row_number: int) -> np.ndarray:
        """A speech dataset's clip at normal speed, as mono float32 samples at 16 kHz."""
        raise SourceError(f"{self._origin} has no audio. Name a manifest: source in the sheet.")

    def _read_with_retries(
        self, columns: Iterable[str] | None, read: Callable[[dict[str, Column]], _Result]
    ) -> _Result:
        wanted = None if columns is None else set(columns)
        for _ in range(_MAX_RETRIES):
            try:
                return read(self._choose(wanted))
            except UnreadableCopyError as error:
                self._use(mended_copies(self._origin, self._files, error, self._open_files))
        return read(self._choose(wanted))

    def _take_from_file(
        self, number: int, batches: np.ndarray, within: np.ndarray, chosen: dict[str, Column]
    ) -> list[pa.RecordBatch]:
        if (gatherer := self._gatherers.get(number)) is None:
            gatherer = self._gatherers[number] = Gatherer(self._files[number], self._schema)
        opened = 1 + np.count_nonzero(batches[1:] != batches[:-1])
        if gatherer.knows_types and opened > _FEW_BATCHES + len(within) // _ROWS_WORTH_A_BATCH:
            positions = [column.position for column in chosen.values()]
            with self._files[number].reading():
                arrays = gatherer.take(batches - self._first_batches[number], within, positions)
            return [pa.RecordBatch.from_arrays(arrays, schema=self._schema_of(chosen))]
        parts = dict(equal_runs(batches))
        loaded = zip(self._load(parts, chosen), parts.values(), strict=True)
        return [batch.take(_as_arrow(within[part])) for batch, part in loaded]

    def _choose(self, wanted: set[str] | None) -> dict[str, Column]:
        if wanted is None:
            return self._columns
        return {name: column for name, column in self._columns.items() if name in wanted}

    def _batch_of(self, rows: npt.NDArray[np.int64]) -> npt.NDArray[np.intp]:
        return np.searchsorted(self._starts, rows, side="right") - 1

    def _load(
        self, numbers: Iterable[int], chosen: dict[str, Column], *, counts_only: bool = False
    ) -> Iterator[pa.RecordBatch]:
        positions = [column.position for column in chosen.values()]
        places = enumerate(map(self._batches.__getitem__, numbers))
        # Remapping releases the pages that a large `take` has already read.
        for (file, _), group in groupby(places, lambda at: (at[1][0], at[0] // _BATCHES_PER_MAP)):
            batches = []
            with self._files[file].mapped() as mapped:
                for _, (_, offset) in group:
                    mapped.check_header(offset)
                    message = pa.ipc.read_message(mapped.content.slice(offset))
                    batch = pa.ipc.read_record_batch(message, self._schema)
                    batches.append(batch.select(positions))
                    for column in () if counts_only else batches[-1].columns:
                        mapped.check(column)
            yield from batches

    def _schema_of(self, chosen: dict[str, Column]) -> pa.Schema:
        return pa.schema([self._schema.field(column.position) for column in chosen.values()])

    def _repair(
        self, table: pa.Table, chosen: dict[str, Column], rows: range | npt.NDArray[np.int64]
    ) -> pa.Table:
        if not chosen:
            return _without_columns(len(rows))
        arrays = [
            column.repair(values, lambda position: f"{self._origin}, row {rows[position]}")
            for column, values in zip(chosen.values(), table.columns, strict=True)
        ]
        return pa.Table.from_arrays(arrays, names=list(chosen))


def equal_runs(ascending: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each distinct value of a sorted array, with the slice that holds it."""
    bounds = [0, *(np.flatnonzero(ascending[1:] != ascending[:-1]) + 1).tolist(), len(ascending)]
    return ((int(ascending[a]), slice(a, b)) for a, b in pairwise(bounds) if a < b)


def _has_nulls(array: pa.Array) -> bool:
    if array.null_count or is_json(array.type):
        return True
    if pa.types.is_struct(array.type):
        return any(_has_nulls(array.field(n)) for n in range(array.type.num_fields))
    return hasattr(array, "values") and _has_nulls(array.values)


def _without_columns(length: int) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(length)], names=[""]).select([])


def _as_arrow(numbers: npt.NDArray[np.int64]) -> pa.Array:
    # pa.array() would import pandas, to ask whether this is a Series.
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
