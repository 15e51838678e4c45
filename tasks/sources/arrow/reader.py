"""Random access to the rows of some Arrow files."""

from collections.abc import Callable, Iterator, Sequence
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
_MANY_IDS = 2**12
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
        return pa.concat_tables(
            take_rows(pa.Table.from_batches([batch]), within[at]) for batch, at in loaded
        )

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
    """As `take`, which would join all chunks of ids, and copy them number by number."""
    if not len(places):
        return table.slice(0, 0)
    indices = _as_arrow(places.astype(np.int64))
    columns = [_take_values(column, indices) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _take_values(column: pa.ChunkedArray, indices: pa.Array) -> pa.Array | pa.ChunkedArray:
    """Many ids are taken as strings of bytes, which is ten times as fast."""
    if column.type != _IDS or column.null_count:
        return column.take(indices)
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    is_few = len(chunks) == 1 and len(indices) * len(chunks[0].values) < _MANY_IDS * len(column)
    if is_few or any(chunk.values.null_count for chunk in chunks):
        return column.take(indices)
    if len(chunks) == 1:
        taken = _as_bytes(chunks[0]).take(indices)
    else:
        # Views can point into any chunk, so only the cast copies. Arrow has no `take` for them.
        joined = pa.concat_arrays([_as_bytes(chunk).cast(pa.binary_view()) for chunk in chunks])
        _, views, *data = joined.buffers()
        places = np.frombuffer(indices.buffers()[1], np.int64)
        own = pa.py_buffer(np.frombuffer(views, "V16", len(joined))[places])
        taken = pa.Array.from_buffers(joined.type, len(indices), [None, own, *data])
    _, ends, content = taken.cast(pa.large_binary()).buffers()
    offsets = np.frombuffer(ends, np.int64, len(indices) + 1) // 4
    ids = pa.Array.from_buffers(pa.int32(), offsets[-1], [None, content])
    return pa.ListArray.from_arrays(_as_arrow(offsets), ids)


def _as_bytes(lists: pa.ListArray) -> pa.Array:
    offsets = 4 * (lists.values.offset + np.from_dlpack(lists.offsets).astype(np.int64))
    buffers = [None, pa.py_buffer(offsets), lists.values.buffers()[1] or pa.py_buffer(b"")]
    return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)


def _as_arrow(numbers: npt.NDArray[np.int64]) -> pa.Array:
    # pa.array() would import pandas, to ask whether this is a Series.
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
