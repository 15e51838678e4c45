"""Random access to one split."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from functools import partial
from itertools import groupby, zip_longest
from typing import Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from ..system import log
from ..system.errors import SourceError, StoreError
from ..system.home_cache import rows_digest
from .arrow.file import ArrowFile, UnreadableFileError
from .arrow.reader import ArrowReader
from .columns import class_names, plan_columns
from .facts import Repairs
from .json_columns import holds_json

# A picklable function that returns a split's files, and makes those that are missing.
Opener = Callable[[], Sequence[ArrowFile]]


class Rows:
    """The rows of a split, with their columns repaired. A copy that is damaged is made again."""

    def __init__(
        self,
        origin: str,
        open_files: Opener,
        repairs: Repairs,
        card: dict[str, tuple[str, ...]] | None = None,
    ) -> None:
        """`card` has the class names of columns, for files that cannot hold them."""
        files = open_files()
        schema = files[0].schema
        for file in files[1:]:
            _check_alike(origin, files[0], file)
        card = card if card and not class_names(schema) else {}
        self._origin, self._columns = origin, plan_columns(origin, schema, repairs, card)
        self._reader = ArrowReader(files, partial(_remade, origin, open_files, _identity(files)))
        self._length = len(self._reader)
        # For a `subset`, the numbers of its rows in the files.
        self._numbers: np.ndarray | None = None

        self.columns: tuple[str, ...] = tuple(self._columns)
        self.class_names: dict[str, tuple[str, ...]] = {
            name: column.classes for name, column in self._columns.items() if column.classes
        }
        # 0.2.0 read JSON columns differently, so examples that it made from them must go stale.
        marks = ["JSON as written"] if any(map(holds_json, schema.types)) else []
        copies = [file.fingerprint for file in files]
        self.fingerprint: str = rows_digest(copies, astuple(repairs), *marks, *card.items())
        # The mean size of a row, over all columns.
        self.row_bytes: int = max(1, sum(file.size for file in files) // max(1, len(self)))

    def __len__(self) -> int:
        return self._length

    def first(self, count: int) -> Self:
        if count >= len(self):
            return self
        first = copy.copy(self)
        first._length = count
        first.fingerprint = rows_digest(self.fingerprint, "first", count)
        return first

    def subset(self, numbers: np.ndarray) -> Self:
        subset = copy.copy(self)
        subset._numbers = numbers if self._numbers is None else self._numbers[numbers]
        subset._length = len(numbers)
        subset.fingerprint = rows_digest(self.fingerprint, numbers.tolist())
        return subset

    def read(self, start: int, stop: int, columns: Iterable[str] | None = None) -> pa.Table:
        """The rows `start:stop`, as a slice would pick them, without copying."""
        rows = range(len(self))[start:stop]
        if self._numbers is not None:
            return self.take(rows, columns)
        return self._table(rows, columns, partial(self._reader.read, rows.start, rows.stop))

    def take(self, indices: npt.ArrayLike, columns: Iterable[str] | None = None) -> pa.Table:
        """The rows at `indices`, in that order. Only those rows are read and copied."""
        rows = np.asarray(indices, dtype=np.int64)
        if len(rows) and (rows.min() < 0 or rows.max() >= len(self)):
            raise IndexError(f"{self._origin} has rows 0 to {len(self) - 1} only")
        rows = rows if self._numbers is None else self._numbers[rows]
        return self._table(rows, columns, partial(self._reader.take, rows))

    def audio(self, row_number: int) -> np.ndarray:
        """A speech dataset's clip at normal speed, as mono float32 samples at 16 kHz."""
        raise SourceError(f"{self._origin} has no audio. Name a manifest: source in the sheet.")

    def _table(
        self,
        rows: range | np.ndarray,
        columns: Iterable[str] | None,
        read: Callable[[list[int]], pa.Table],
    ) -> pa.Table:
        wanted = self._columns if columns is None else set(columns)
        chosen = {name: column for name, column in self._columns.items() if name in wanted}
        if not chosen:
            return pa.Table.from_arrays([pa.nulls(len(rows))], names=[""]).select([])
        stored = read([column.position for column in chosen.values()])
        arrays = [
            column.repair(values, lambda position: f"{self._origin}, row {rows[position]}")
            for column, values in zip(chosen.values(), stored.columns, strict=True)
        ]
        return pa.Table.from_arrays(arrays, names=list(chosen))


def _check_alike(origin: str, first: ArrowFile, other: ArrowFile) -> None:
    for one, two in zip_longest(first.schema, other.schema):
        if one != two:
            here, there = (f"{x.name!r} ({x.type})" if x else "no column" for x in (two, one))
            raise SourceError(
                f"{other.origin or origin} has {here} where {first.origin or 'its first file'} has "
                f"{there}. Save the split's files with the same columns, or join them in one."
            )


def _remade(
    origin: str, open_files: Opener, identity: object, error: UnreadableFileError
) -> Sequence[ArrowFile]:
    """Makes the damaged copies again. Other processes may be reading or remaking them."""
    problem = f"{error.file.path}, the copy of {origin}, is gone or damaged ({error.cause})"

    def is_damaged(file: ArrowFile) -> bool:
        return file.check("").run().state == "damaged" if file.checksum else file == error.file

    try:
        files = open_files()
        if damaged := list(filter(is_damaged, files)):
            for file in damaged:
                file.path.unlink(missing_ok=True)
            log.warn(f"{problem}, and is made again.")
            files = open_files()
    except OSError as failure:
        raise StoreError(
            f"{problem}, and cannot be replaced ({failure.strerror}). Run the command where "
            "PROMPTMIX_HOME can be written, or set it to another folder."
        ) from None
    except SourceError as failure:
        raise StoreError(f"{problem}, and cannot be made again. {failure}") from None
    if _identity(files) != identity:
        raise StoreError(
            f"{problem}, and the source has changed since it was opened. Run the command again."
        )
    return files


def _identity(files: Sequence[ArrowFile]) -> list[tuple[str, int]]:
    """The rows of one fingerprint may be divided among files in another way."""
    runs = groupby(files, lambda file: file.fingerprint)
    return [(key, sum(sum(file.lengths) for file in run)) for key, run in runs]
