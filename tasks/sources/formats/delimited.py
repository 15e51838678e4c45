"""CSV and TSV files as Arrow batches: text, except for columns of plain integers."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from ...system import log
from ...system.errors import SourceError, counted
from ...system.text_files import read_lines
from .batching import batched
from .headers import INTEGER, SAMPLE_ROWS, has_names, sign_of_data
from .options import AmbiguousFileError, ReadOptions
from .tables import TableFile, TextTable, read_table


def read(path: Path, *, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    table = read_table(path, **options.stated())
    if not (options.columns or options.header_line):
        if not options.separator:
            _check_title(table)
        check_header(table)
    is_merged = not (options.stated() or table.quoted) and table.quoting_fault() == "merge"
    yield from batches(table, ["quotes as text"] * is_merged)


def check_header(table: TableFile) -> None:
    if sign := sign_of_data(table.header, _sample(table)):
        line = table.header_line
        raise AmbiguousFileError(
            f"{table.path}:{line}: this row has {sign}, so line {line} looks like data and not a "
            f"header. Set columns to {len(table.header)} names for a file with no header, or set "
            f"header_line = {line} if these are the names.",
            "columns",
        )


def _check_title(table: TextTable) -> None:
    """A lone name above the rows may be a title, or the header of the only column."""
    above = [line.strip() for line in islice(read_lines(table.path), table.header_line - 1)]
    lines = [number for number, line in enumerate(above, 1) if line]
    if lines != [len(above)] or not (name := above[-1].strip('"')).replace(" ", "_").isidentifier():
        return
    plain = all(cell.isidentifier() for cell in table.header if cell)
    named = has_names(table.header, _sample(table))
    is_prose = table.spaced and not (plain and named)
    if is_prose or (name.isidentifier() and not named):
        other = "\\t" if table.separator == "," else ","
        raise AmbiguousFileError(
            f"{table.path}:{lines[0]}: {name[:40]!r} could be the name of the only column, whose "
            f'text holds {table.separator!r}, or a title. Set separator = "{other}" for one '
            f"column, or header_line = {table.header_line} for a title.",
            "separator",
        )


def _sample(table: TableFile) -> list[list[str]]:
    return [[cell[:1000] for cell in cells] for _, cells in islice(table, SAMPLE_ROWS)]


def batches(table: TableFile, marks: list[str]) -> Iterator[pa.RecordBatch]:
    """`marks` say how earlier releases misread the file: see `copy_fingerprint`."""
    path = table.path
    filled, text = _survey(table)
    if lines := sorted(table.repeated_headers):
        log.warn(f"{path}:{lines[0]}: skipped {counted(len(lines), 'repeat')} of the header.")
        marks = [*marks, "one header"]
    # The first column may have no name, since pandas writes its index that way.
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
        yield pa.RecordBatch.from_arrays(arrays, names=names, metadata={"marks": json.dumps(marks)})


def _integer(cell: str) -> int | None:
    return int(digits) if (digits := cell.strip().removesuffix(".0")) else None


def _survey(table: TableFile) -> tuple[set[int], set[int]]:
    """The columns that hold anything, and those that hold anything but integers."""
    filled: set[int] = set()
    undecided = everything = set(range(len(table.header)))
    for _, cells in table:
        for position in undecided:
            if cell := cells[position].strip():
                filled.add(position)
                if not INTEGER.fullmatch(cell):
                    undecided = undecided - {position}
    return filled, everything - undecided
