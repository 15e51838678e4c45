"""Rows that a program holds: a DataFrame, an Arrow table, a `datasets.Dataset` or dicts."""

import datetime
import hashlib
import json
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from ..system.errors import SourceError
from ..system.home_cache import record_path
from .arrow.file import ArrowFile
from .arrow.types import is_text
from .columns import class_names
from .copies import kept_copy
from .facts import Repairs
from .formats.binary import empty_batch, plain_schema
from .formats.json.shape import TOO_DEEP, json_table
from .layout import SplitFiles
from .local import LocalFiles
from .rows import Rows

# Fixed, so that the fingerprint does not depend on how a table was divided.
_BATCH_ROWS = 2**11
_KINDS = "a path, a DataFrame, an Arrow table, a datasets.Dataset or a list of dicts"


@dataclass(frozen=True)
class MemoryRows:
    """Equal if their content is. Another process gets a copy on disk in place of the table."""

    fingerprint: str
    length: int
    table: pa.Table | None = field(compare=False, repr=False)

    @classmethod
    def of(cls, name: str, value: Any) -> "MemoryRows":
        table = _as_table(name, value)
        if not table.num_columns:
            raise SourceError(f"{name}: the source has no data. Give it rows with named columns.")
        digest = hashlib.sha256(_schema(table).serialize())
        for batch in _batches(table):
            digest.update(batch.serialize())
        return cls(digest.hexdigest(), len(table), table)

    def copies(self, origin: str = "a table in memory") -> list[ArrowFile]:
        def batches() -> Iterator[pa.RecordBatch]:
            if self.table is None:
                raise SourceError(f"The copy of {origin} is gone. Load the experiment again.")
            yield from _batches(self.table)

        return [kept_copy(record_path("copies", "memory", self.fingerprint), batches(), origin)]

    def __reduce__(self) -> tuple[Any, ...]:
        self.copies()
        return MemoryRows, (self.fingerprint, self.length, None)

    def __deepcopy__(self, _: object) -> "MemoryRows":
        return self


@dataclass(frozen=True)
class InMemory(LocalFiles):
    name: str
    tables: tuple[tuple[str, MemoryRows], ...]

    takes_read_options = False

    @classmethod
    def describe(cls, name: str, splits: Mapping[str, Any]) -> "InMemory":
        return cls(name, tuple((key, MemoryRows.of(name, each)) for key, each in splits.items()))

    def files(self) -> SplitFiles:
        return {split: () for split, _ in self.tables}

    def origin(self) -> str:
        return f"{self.name}, in memory"

    def size(self, split: str) -> int:
        return dict(self.tables)[split].length

    def address(self, split: str) -> Hashable:
        return dict(self.tables)[split].fingerprint

    def open(self, split: str, repairs: Repairs) -> Rows:
        origin = f"{self.origin()}, split {split}"
        return Rows(origin, partial(dict(self.tables)[split].copies, origin), repairs)


def _schema(table: pa.Table) -> pa.Schema:
    """The same whichever library made the table. Of the metadata, only class names matter."""
    plain = plain_schema(table.schema)
    fields = [(each.name, pa.string() if is_text(each.type) else each.type) for each in plain]
    return pa.schema(fields, plain.metadata if class_names(plain) else None)


def _batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    yield empty_batch(schema := _schema(table))
    for start in range(0, len(table), _BATCH_ROWS):
        # Concatenating copies, which leaves out whatever lies around a slice.
        arrays = [pa.concat_arrays(each.chunks) for each in table.slice(start, _BATCH_ROWS).columns]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)  # It casts those that differ.


def _as_table(name: str, value: Any) -> pa.Table:
    # A value can be of these types only if their libraries are imported, which is slow.
    if isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        return _from_frame(name, value)
    dataset_type: Any = getattr(sys.modules.get("datasets"), "Dataset", ())
    if isinstance(value, dataset_type):
        if value.format["type"] == "custom":
            raise SourceError(f"{name}: the Dataset has a transform. Apply it first, with map().")
        table = value.with_format("arrow")[:]
        return table.replace_schema_metadata(value.features.arrow_schema.metadata)
    if isinstance(value, list | tuple):
        return _from_dicts(name, value)
    if hasattr(value, "__arrow_c_stream__") and getattr(value, "ndim", 2) == 2:
        return pa.table(value)
    raise SourceError(f"{name}: the source is of type {type(value).__name__}. Give {_KINDS}.")


def _from_frame(name: str, frame: Any) -> pa.Table:
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: list[Any] = []
    for key, series in frame.items():
        if series.dtype == object:
            # Arrow would give all dicts the same keys, and refuse mixed types.
            values = series.where(series.notna(), None)
            columns += _from_dicts(name, [{str(key): each} for each in values]).columns or [[]]
        elif series.dtype.kind == "f" and series.hasnans and (series.dropna() % 1 == 0).all():
            # One missing label makes pandas turn 1 into 1.0.
            columns.append(pa.array(series.astype("Int64")))
        else:
            # Arrow would share the memory of a frame that may still be edited.
            columns.append(pa.array(series.copy()))
    return pa.table(columns, names=list(map(str, frame.columns)))


def _from_dicts(name: str, rows: Iterable[Any]) -> pa.Table:
    """The rows are read as they would be from a JSON Lines file."""
    sized = []
    for number, row in enumerate(rows):
        try:
            if not isinstance(row, Mapping):
                raise ValueError(
                    f"this is of type {type(row).__name__}. Make each row a dict. If the source is "
                    "a dict of columns, pass pyarrow.table(columns)."
                )
            text = json.dumps(dict(row), default=_as_json, ensure_ascii=False)
            sized.append(((f"{name}, row {number}", json.loads(text)), len(text)))
        except (ValueError, TypeError, RecursionError) as error:
            cause = TOO_DEEP if isinstance(error, RecursionError) else error
            raise SourceError(f"{name}, row {number}: {cause}") from None
    return json_table(sized)


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return str(value)
    raise ValueError(f"a value of type {type(value).__name__} cannot be used. Turn it into text.")
