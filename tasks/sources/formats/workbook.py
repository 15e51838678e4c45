"""A worksheet of an .xlsx file, read as the same cells would be from CSV."""

import json
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl  # type: ignore[import-untyped]
import pyarrow as pa

from ...system import log
from ...system.errors import SourceError, suggest
from ...system.text_files import MAX_LINE_CHARACTERS
from .binary import check_expansion, unpacked
from .delimited import batches, check_header
from .headers import SAMPLE_ROWS
from .options import ReadOptions
from .tables import MAX_COLUMNS, Row, TableFile, header_position

# The library holds every part but the worksheets in memory.
MAX_PART_BYTES = 2**28
_MAX_ROWS = 2**20  # Excel's own limit.
# What the library raises for a damaged file. XML's ParseError is a SyntaxError.
_FAULTS = (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError)


@dataclass(frozen=True)
class _Worksheet(TableFile):
    # The rows as JSON Lines, since they are read twice and XML is slow.
    spool: Path

    def _body(self) -> Iterator[Row]:
        return (row for row in _spooled(self.spool) if row[0] > self.header_line)


def read(path: Path, *, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with tempfile.TemporaryDirectory() as folder:
        spool = Path(folder, "rows")
        with unpacked(path, ".xlsx", *_FAULTS) as plain, spool.open("w") as file:
            _check_size(path, plain)
            for row in _rows(path, plain, options.worksheet):
                file.write(json.dumps(row) + "\n")
                # Any number of cells can refer to one long text.
                check_expansion(path, file.tell())
        if options.columns:
            sheet = _Worksheet(path, options.columns, options.header_line or 0, spool)
        else:
            line, names = _header(path, spool, options.header_line)
            sheet = _Worksheet(path, tuple(map(str.strip, names)), line, spool)
            if not options.header_line:
                check_header(sheet)
        yield from batches(sheet)


def _visible(book: Any) -> list[str]:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [sheet.title for sheet in sheets or book.worksheets]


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


def _rows(path: Path, plain: Path, name: str | None) -> Iterator[Row]:
    """Each row that is not empty, up to its last value."""
    has_blanks = False
    with _open(path, plain, name, values=True) as sheet:
        if not name and (others := _visible(sheet.parent)[1:]):
            log.warn(
                f"{path}: read the worksheet {sheet.title}, and passed over {', '.join(others)}. "
                "Set worksheet to choose one."
            )
        for line, row in enumerate(sheet.iter_rows(), 1):
            has_blanks = has_blanks or any(map(_is_blank, row))
            cells = [_text(cell.value) for cell in row]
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
        _check_formulas(path, plain, name)


def _check_formulas(path: Path, plain: Path, name: str | None) -> None:
    """A formula that a script wrote has no value yet, and would be read as an empty cell."""
    with _open(path, plain, name, values=True) as values, _open(path, plain, name) as formulas:
        for value_row, row in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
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
def _open(path: Path, plain: Path, name: str | None, values: bool = False) -> Iterator[Any]:
    with warnings.catch_warnings():
        # openpyxl warns of styles and other features that saving would lose. We only read.
        warnings.filterwarnings("ignore", module="openpyxl")
        book = openpyxl.load_workbook(plain, read_only=True, data_only=values, keep_links=False)
        with closing(book):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if name and name not in sheets:
                raise SourceError(f"{path}: it has no worksheet {name!r}. {suggest(name, sheets)}")
            sheet = sheets[name or _visible(book)[0]]
            # Some programs write a wrong size, which would cut rows off.
            sheet.reset_dimensions()
            yield sheet


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # As Excel shows 0.1 + 0.2.
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    # Excel escapes the carriage return of a Windows line end.
    return "" if value is None else str(value).replace("_x000D_\n", "\n")
