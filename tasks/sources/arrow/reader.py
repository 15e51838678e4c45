"""Random access to the rows of some Arrow files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .file import ArrowFile, UnreadableFileError
from .gather import Gatherer

# Takes the error for a damaged file, and returns all the files once it has been made again.
Repair = Callable[[UnreadableFileError], Sequence[ArrowFile]]

_BATCHES_PER_MAP = 32
# Opening a batch costs as much as gathering this many rows.
_ROWS_WORTH_A_BATCH = 16
# More than one, since another process may replace a file just after this one has.
_REPAIRS_OF_A_FILE = 3

_IDS = pa.list_(pa.int32())
_IDS_WORTH_A_VIEW = 2**14
_Result = TypeVar("_Result")


class ArrowReader:
    """Reads files with one schema as one table. Columns are given by name or by position.

    No file stays open or mapped between calls. A table keeps only its own pages resident, for
    as long as it lives, so memory does not grow with the rows read or the readers open.
    """

    def __init__(self, files: Sequence[ArrowFile], repair: Repair | None = None) -> None:
        self._repair = repair
        self._use(files)

    def _use(self, files: Sequence[ArrowFile]) -> None:
        self.files = files
        self._batches = [(n, offset) for n, file in enumerate(files) for offset in file.offsets]
        self._starts = np.cumsum([0, *(length for file in files for length in file.lengths)])
        self._gatherer: Gatherer | None = None

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def schema(self) -> pa.Schema:
        return self._with_repairs(lambda: self.files[0].schema)

    def read(self, start: int, stop: int, columns: Sequence[str | int]) -> pa.Table:
        """The rows `start:stop`, without copying."""
        return self._with_repairs(lambda: self._read(start, stop, self._positions(columns)))

    def take(self, indices: npt.ArrayLike, columns: Sequence[str | int]) -> pa.Table:
        """The rows at `indices`, in that order. Only those rows are read."""
        rows = np.asarray(indices, dtype=np.int64)
        if not len(rows):
            return self.read(0, 0, columns)
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            return take_rows(self.take(rows[order], columns), np.argsort(order))
        if rows[0] < 0 or rows[-1] >= len(self):
            raise IndexError(f"{self.files[0].path} has rows 0 to {len(self) - 1} only")
        return self._with_repairs(lambda: self._take(rows, self._positions(columns)))

    def _read(self, start: int, stop: int, columns: list[int]) -> pa.Table:
        if start >= stop:
            return pa.Table.from_batches([], pa.schema(map(self.schema.field, columns)))
        first, last = (np.searchsorted(self._starts, [start, stop - 1], "right") - 1).tolist()
        batches = list(self._load(range(first, last + 1), columns))
        return pa.Table.from_batches(batches).slice(start - self._starts[first], stop - start)

    def _take(self, rows: np.ndarray, columns: list[int]) -> pa.Table:
        numbers = self._starts.searchsorted(rows, "right") - 1
        within = rows - self._starts[numbers]
        if self._gatherer is None:
            self._gatherer = Gatherer(self.files, self._batches)
        opened = 1 + np.count_nonzero(numbers[1:] != numbers[:-1])
        if self._gatherer.knows_types and len(rows) <= opened * _ROWS_WORTH_A_BATCH:
            return pa.Table.from_batches(
                self._gatherer.take(numbers.tolist(), within.tolist(), columns)
            )
        if len(rows) == rows[-1] - rows[0] + 1 and (rows[1:] != rows[:-1]).all():
            return self._read(rows[0], rows[-1] + 1, columns)
        parts = dict(equal_runs(numbers))
        loaded = zip(self._load(list(parts), columns), parts.values(), strict=True)
        return _take_from((batch, within[at]) for batch, at in loaded)

    def _load(self, numbers: Sequence[int], columns: list[int]) -> Iterator[pa.RecordBatch]:
        # Remapping releases the pages that a large `take` has already read.
        for start in range(0, len(numbers), _BATCHES_PER_MAP):
            places = map(self._batches.__getitem__, numbers[start : start + _BATCHES_PER_MAP])
            for file, group in groupby(places, lambda place: place[0]):
                offsets = (offset for _, offset in group)
                yield from self.files[file].batches(offsets, self.files[0].schema, columns)

    def _positions(self, columns: Sequence[str | int]) -> list[int]:
        names = self.files[0].schema.names
        return [names.index(column) if isinstance(column, str) else column for column in columns]

    def _with_repairs(self, read: Callable[[], _Result]) -> _Result:
        repaired = []
        while True:
            try:
                return read()
            except UnreadableFileError as error:
                repaired.append(error.file.path)
                is_hopeless = repaired.count(error.file.path) > _REPAIRS_OF_A_FILE
                if self._repair is None or not error.is_damage or is_hopeless:
                    raise
                self._use(self._repair(error))


def equal_runs(ascending: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each distinct value of a sorted array, with the slice that holds it."""
    bounds = [0, *(np.flatnonzero(ascending[1:] != ascending[:-1]) + 1).tolist(), len(ascending)]
    return ((int(ascending[a]), slice(a, b)) for a, b in pairwise(bounds) if a < b)


def take_rows(table: pa.Table, places: np.ndarray) -> pa.Table:
    """As `take`, which would first join all chunks, and copy lists of ids number by number."""
    if not len(places):
        return table.slice(0, 0)
    if len(batches := table.to_batches()) == 1:
        return _take_from([(batches[0], places)])
    starts, order = np.cumsum([0, *map(len, batches)]), np.argsort(places, kind="stable")
    runs = equal_runs(starts.searchsorted(ascending := places[order], "right") - 1)
    found = _take_from((batches[n], ascending[own] - starts[n]) for n, own in runs)
    return take_rows(found.combine_chunks(), np.argsort(order))


def _take_from(batches: Iterable[tuple[pa.RecordBatch, np.ndarray]]) -> pa.Table:
    taken = []
    for batch, places in batches:
        indices = _as_arrow(places.astype(np.int64, copy=False))
        columns = [_take_values(column, indices) for column in batch.columns]
        taken.append(pa.RecordBatch.from_arrays(columns, schema=batch.schema))
    return pa.Table.from_batches(taken)


def _take_values(column: pa.Array, indices: pa.Array) -> pa.Array:
    """Many ids are taken as strings of bytes, which is ten times as fast."""
    is_ids = column.type == _IDS and not (column.null_count or column.values.null_count)
    if not is_ids or len(indices) * len(column.values) < _IDS_WORTH_A_VIEW * len(column):
        return column.take(indices)
    offsets = 4 * (column.values.offset + np.from_dlpack(column.offsets).astype(np.int64))
    buffers = [None, pa.py_buffer(offsets), column.values.buffers()[1]]
    taken = pa.Array.from_buffers(pa.large_binary(), len(column), buffers).take(indices)
    _, ends, content = taken.buffers()
    offsets = np.frombuffer(ends, np.int64, len(indices) + 1) // 4
    ids = pa.Array.from_buffers(pa.int32(), offsets[-1], [None, content])
    return pa.ListArray.from_arrays(_as_arrow(offsets), ids)


def _as_arrow(numbers: npt.NDArray[np.int64]) -> pa.Array:
    # pa.array() would import pandas, to ask whether this is a Series.
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
