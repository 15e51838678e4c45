"""CSV and TSV files as Arrow batches: text, except for columns of plain integers."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ...errors import SourceError
from ...tables import Table, read_table
from .batching import batched

# Not 007 or +1, which would print differently. 1.0 is how pandas writes 1 in a column with gaps.
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?")


def read(path: Path) -> Iterator[pa.RecordBatch]:
    table = read_table(path)
    if any(map(_INTEGER.fullmatch, table.header[:1] + table.header[-1:])):
        raise SourceError(
            f"{path}:{table.header_line}: this row has a number where a column's name should be. "
            "Start the file with a header that names every column."
        )
    filled, text = _survey(table)
    # The first may be nameless, as pandas leaves its index.
    if nameless := [position for position in filled if position and not table.header[position]]:
        raise SourceError(
            f"{path}:{table.header_line}: column {min(nameless) + 1} has values but no name. "
            "Name every column, in a single header row."
        )
    kept = [position for position, name in enumerate(table.header) if name or position in filled]
    names = [table.header[position] or "index" for position in kept]
    for rows in batched((cells, sum(map(len, cells)) + 8 * len(cells)) for _, cells in table):
        arrays = [
            pa.array([_integer(row[at]) for row in rows], pa.int64())
            if at in filled and at not in text
            else pa.array([row[at] for row in rows], pa.string())
            for at in kept
        ]
        yield pa.RecordBatch.from_arrays(arrays, names=names)


def _integer(cell: str) -> int | None:
    return int(digits) if (digits := cell.strip().removesuffix(".0")) else None


def _survey(table: Table) -> tuple[set[int], set[int]]:
    """The columns that hold anything, and those that hold anything but integers."""
    filled: set[int] = set()
    undecided = everything = set(range(len(table.header)))
    for _, cells in table:
        for position in undecided:
            if cell := cells[position].strip():
                filled.add(position)
                if not _INTEGER.fullmatch(cell):
                    undecided = undecided - {position}
        if not undecided:
            break
    return filled, everything - undecided
