"""A worksheet of an .xlsx file, read as the same cells would be from CSV."""

import json
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import openpyxl  # type: ignore[import-untyped]
import pyarrow as pa
from openpyxl.utils import range_boundaries  # type: ignore[import-untyped]

from ...system.errors import SourceError, first_few, suggest
from ...system.text_files import MAX_LINE_CHARACTERS
from .binary import check_expansion, unpacked
from .cells import shown_text, stored_text
from .delimited import batches, check_header
from .headers import SAMPLE_ROWS
from .options import AmbiguousFileError, ReadOptions
from .tables import MAX_COLUMNS, Row, TableFile, header_position

# The library holds every part but the worksheets in memory.
MAX_PART_BYTES = 2**28
_MAX_ROWS = 2**20  # Excel's own limit.
# What the library raises for a damaged file. XML's ParseError is a SyntaxError.
_FAULTS = (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError)
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')

_Range = tuple[int, int, int, int]  # Left, top, right and bottom, from 1.


@dataclass(frozen=True)
class _Worksheet(TableFile):
    # The rows as JSON Lines, since they are read twice and XML is slow.
    spool: Path
    merged: list[_Range]

    def _body(self) -> Iterator[Row]:
        """A merged cell fills its range."""
        starting = {top: list(each) for top, each in groupby(self.merged, lambda each: each[1])}
        filling: dict[int, tuple[int, str]] = {}  # By column: the last row, and the text.
        for line, cells in _spooled(self.spool):
            if line > self.header_line:
                cells += [""] * (len(self.header) - len(cells))
                for left, _, right, bottom in starting.get(line, ()):
                    for at in range(left - 1, min(right, len(self.header))):
                        filling[at] = bottom, cells[left - 1]
                for at, (bottom, text) in filling.items():
                    cells[at] = text if line <= bottom else cells[at]
                yield line, cells


def read(path: Path, *, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with tempfile.TemporaryDirectory() as folder:
        spool, marks = Path(folder, "rows"), set[str]()
        with _open(path, values=True) as book, spool.open("w") as file:
            sheet = _choose(path, book, options.worksheet)
            for row in _rows(path, sheet, marks):
                file.write(json.dumps(row) + "\n")
                # Any number of cells can refer to one long text.
                check_expansion(path, file.tell())
            merged = _merged_ranges(sheet)
            if not options.worksheet and sheet is not _visible(book)[0]:
                marks.add("as shown")
        if options.columns:
            line, names = options.header_line or 0, options.columns
        else:
            line, cells = _header(path, spool, options.header_line)
            names = tuple(map(str.strip, cells))
        # A title or a header that is merged over several cells stays one cell.
        if below := sorted((each for each in merged if each[1] > line), key=lambda each: each[1]):
            marks.add("as shown")
        table = _Worksheet(path, names, line, spool, below)
        if not (options.columns or options.header_line):
            check_header(table)
        yield from batches(table, list(marks))


def table_titles(path: Path) -> list[str]:
    """The titles of the visible worksheets that hold a table."""
    with _open(path) as book:
        return [sheet.title for sheet in _tables(book)]


def _merged_ranges(sheet: Any) -> set[_Range]:
    """When it streams, the library does not give these."""
    found, window = set[bytes](), b""
    with sheet._get_source() as xml:
        while block := xml.read(2**20):
            found.update(_MERGED.findall(window := window[-100:] + block))
    return {range_boundaries(each.decode()) for each in found}


def _visible(book: Any) -> list[Any]:
    return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets


def _tables(book: Any) -> list[Any]:
    def has_two_rows(sheet: Any) -> bool:
        rows = (row for row in islice(sheet.values, _MAX_ROWS) if set(row) - {None})
        return len(list(islice(rows, 2))) == 2

    return list(filter(has_two_rows, _visible(book)))


def _choose(path: Path, book: Any, title: str | None) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if title and title not in titles:
        raise SourceError(f"{path}: it has no worksheet {title!r}. {suggest(title, titles)}")
    sheet, *others = [book[title]] if title else _tables(book) or _visible(book)[:1]
    if others:
        raise AmbiguousFileError(
            f"{path}: the worksheets {first_few([each.title for each in (sheet, *others)], 12)} "
            "hold tables. Set worksheet to one, or name them after splits, such as train and test.",
            "worksheet",
        )
    return sheet


def _header(path: Path, spool: Path, line: int | None) -> Row:
    rows = list(islice((row for row in _spooled(spool) if row[0] >= (line or 0)), SAMPLE_ROWS))
    if not rows:
        raise SourceError(
            f"{path}: the worksheet is empty{f' from row {line} on' if line else ''}. "
            "It needs a header row. Set worksheet to read another one."
        )
    # Rows line up, as they do when the sheet is saved as CSV.
    width = max(len(cells) for _, cells in rows)
    padded = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    return rows[0 if line else header_position(padded) or 0]


def _spooled(spool: Path) -> Iterator[Row]:
    with spool.open() as file:
        yield from map(json.loads, file)


def _check_size(path: Path, plain: Path) -> None:
    # zipfile reads no more of a part than the size that it declares.
    with zipfile.ZipFile(plain) as archive:
        parts = archive.infolist()
    check_expansion(path, sum(part.file_size for part in parts))
    for part in parts:
        if part.file_size > MAX_PART_BYTES and not part.filename.startswith("xl/worksheets/"):
            raise SourceError(
                f"{path}: its part {part.filename} expands to more than {MAX_PART_BYTES:,} "
                "bytes. Save the worksheet as CSV."
            )


def _rows(path: Path, sheet: Any, marks: set[str]) -> Iterator[Row]:
    """Each row that is not empty, up to its last value."""
    has_blanks = False
    for line, row in enumerate(sheet.iter_rows(), 1):
        has_blanks = has_blanks or any(map(_is_blank, row))
        stored = [stored_text(cell.value) for cell in row]
        if (cells := list(map(shown_text, row, stored))) != stored:
            marks.add("as shown")
        while cells and not cells[-1].strip():
            cells.pop()
        if (
            line > _MAX_ROWS
            or len(cells) > MAX_COLUMNS
            or sum(map(len, cells)) >= MAX_LINE_CHARACTERS
        ):
            raise SourceError(
                f"{path}:{line}: a worksheet can have {_MAX_ROWS:,} rows, each of up to "
                f"{MAX_COLUMNS:,} columns and {MAX_LINE_CHARACTERS:,} characters. Split it."
            )
        if cells:
            yield line, cells
    if has_blanks:
        _check_formulas(path, sheet)


def _check_formulas(path: Path, sheet: Any) -> None:
    """A formula that a script wrote has no value yet, and would be read as an empty cell."""
    with _open(path) as formulas:
        for value_row, row in zip(sheet.rows, formulas[sheet.title].rows, strict=True):
            for value, cell in zip(value_row, row, strict=True):
                if cell.data_type == "f" and _is_blank(value):
                    raise SourceError(
                        f"{path}:{cell.row}: the formula in {cell.coordinate} has no saved value. "
                        "Open the file in a spreadsheet program, and save it."
                    )


def _is_blank(cell: Any) -> bool:
    """Whether the file has the cell, with no value. A formula's empty text is a value."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")


@contextmanager
def _open(path: Path, values: bool = False) -> Iterator[Any]:
    with unpacked(path, ".xlsx", *_FAULTS) as plain, warnings.catch_warnings():
        _check_size(path, plain)
        # openpyxl warns of styles and other features that saving would lose. We only read.
        warnings.filterwarnings("ignore", module="openpyxl")
        book = openpyxl.load_workbook(plain, read_only=True, data_only=values, keep_links=False)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs write a wrong size, which cuts rows off.
            yield book
