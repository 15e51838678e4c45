"""CSV and TSV files as people save them, read one row at a time."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from statistics import median_low

from ...system.errors import SourceError
from ...system.text_files import MAX_LINE_CHARACTERS, read_lines
from .options import AmbiguousFileError

MAX_COLUMNS = 2_000

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**20
_TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][\w .()/-]{0,63}")
_IDENTIFIER = re.compile(r"[^\W\d][\w.-]*")

_QUOTES_AS_TEXT = "If quotes are always text, set quoting = false."

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class TableFile:
    """A header and the rows under it. Each iteration reads the file again."""

    path: Path
    header: tuple[str, ...]
    # 0 if the names are not from the file.
    header_line: int
    # The lines that were skipped so far. Files that were joined repeat their header.
    repeated_headers: set[int] = field(default_factory=set, kw_only=True)

    def __iter__(self) -> Iterator[Row]:
        """Each row that is not empty, as wide as the header, with the line it starts on."""
        width = len(self.header)
        for line, cells in self._body():
            if len(cells) > width:
                if _width(cells) > width:
                    header = f"the header on line {self.header_line}"
                    raise SourceError(
                        f"{self.path}:{line}: the row has {_width(cells)} cells, but "
                        f"{header if self.header_line else 'columns'} has {width}. "
                        + self._advice_on_wide_rows()
                    )
                del cells[width:]
            cells.extend([""] * (width - len(cells)))
            # In a list of words, one may be the column's name.
            if width > 1 and cells[-1].strip() == self.header[-1] and self._is_header(cells):
                self.repeated_headers.add(line)
            else:
                yield line, cells

    def _is_header(self, cells: list[str]) -> bool:
        return tuple(cell.strip().strip('\ufeff"') for cell in cells) == self.header

    def _body(self) -> Iterator[Row]:
        raise NotImplementedError

    def _advice_on_wide_rows(self) -> str:
        return "Name every column, and set header_line if there is a title."


@dataclass(frozen=True)
class TextTable(TableFile):
    separator: str
    quoted: bool = True
    spaced: bool = False

    def _body(self) -> Iterator[Row]:
        return islice(self._rows(), bool(self.header_line), None)

    def _advice_on_wide_rows(self) -> str:
        return (
            f"Put double quotes around cells that hold {self.separator!r}, name every column, "
            "and remove any title."
        )

    def _lines(self) -> Iterator[str]:
        return islice(read_lines(self.path), max(self.header_line - 1, 0), None)

    def _rows(self) -> Iterator[Row]:
        _allow_long_cells()
        reader = csv.reader(
            self._lines(),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=True,
        )
        line = first = max(self.header_line, 1)
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = first + reader.line_num
        except csv.Error as error:
            problem = (
                f"{self.path}:{line}: a quoted cell does not end where it should ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            )
            if self.separator == "\t":
                raise AmbiguousFileError(f"{problem} {_QUOTES_AS_TEXT}", "quoting") from error
            raise SourceError(problem) from error

    def quoting_fault(self) -> str | None:
        """How parsing quotes would damage a TSV file in which every line is one full row.

        Many such files never quote, so a `"` is just text. Returns "break" if parsing would fail on
        an unpaired quote, "merge" if two quotes would join cells, and otherwise None. Raises if the
        lines differ in width and quotes seem to join rows, since either reading may be right.
        """
        if self.separator != "\t":
            return None
        fault = doubtful = None
        try:
            for line, cells in replace(self, quoted=True)._rows():
                if "\t" in "".join(cells):
                    fault = "merge"
                    doubtful = doubtful or (_are_rows("\t".join(cells), len(self.header)) and line)
        except SourceError:
            fault = "break"
        if fault and len({line.count("\t") for line in self._lines() if line.strip()}) == 1:
            return fault
        if doubtful:
            raise AmbiguousFileError(
                f"{self.path}:{doubtful}: a quote that opens here closes on a later line, and "
                f"those lines look like rows of their own. {_QUOTES_AS_TEXT} If they are one row, "
                "set quoting = true.",
                "quoting",
            )
        return None


def _are_rows(text: str, width: int) -> bool:
    """Whether text has several lines, of which the first and the last are as wide as a row."""
    first, *others = (line.split("\t") for line in text.split("\n"))
    # A line of indented code starts with its tab.
    return bool(others) and all(
        cells[0] and _width(cells) <= width <= len(cells) for cells in (first, others[-1])
    )


def read_table(
    path: Path,
    *,
    expected: Collection[str] = (),
    columns: Sequence[str] | None = None,
    separator: str | None = None,
    quoting: bool | None = None,
    header_line: int | None = None,
) -> TextTable:
    """Find the separator, the header and the quoting of a file, unless they are given.

    The header is the first row with one of the lower-case `expected` names, in any case.
    Without one, it is the first row that does not look like a title. `columns` are the names
    for a file with no header, or in place of those on `header_line`.
    """
    skipped = (header_line or 1) - 1
    sample = _sample(path, skipped)
    separators = separator or ("\t" + _SEPARATORS if ".tsv" in path.name.lower() else _SEPARATORS)
    rows_by_separator = {
        each: _loose_rows(sample, each, quoting is not False) for each in separators
    }
    if not any(rows_by_separator.values()):
        rest = f" from line {header_line} on" if skipped else ""
        raise SourceError(f"{path}: the file is empty{rest}. It needs a header row.")
    if columns:
        separator = _separator_for(path, len(columns), rows_by_separator)
        table = TextTable(path, tuple(columns), header_line or 0, separator)
    else:
        found = _named_header(rows_by_separator, expected) or _likely_header(
            rows_by_separator, bool(header_line)
        )
        separator, (line, cells) = found
        # A header typed as "a, b" shows that the space belongs to the separator.
        spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        header = tuple(cell.strip().strip('"') if spaced else cell.strip() for cell in cells)
        table = TextTable(path, header, skipped + line, separator, spaced=spaced)
    if len(table.header) > MAX_COLUMNS:
        raise SourceError(
            f"{path}:{table.header_line}: the header has more than {MAX_COLUMNS:,} columns. "
            "Remove unused ones."
        )
    return replace(table, quoted=not table.quoting_fault() if quoting is None else quoting)


def _allow_long_cells() -> None:
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


def _sample(path: Path, skipped: int) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(read_lines(path), skipped, skipped + _SAMPLE_LINES):
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(lines) > _TITLE_ROWS:
            break
    return lines


def _loose_rows(sample: list[str], separator: str, quoted: bool) -> list[Row]:
    """Parses the sample with a separator that may be the wrong one, so ignores bad quoting."""
    _allow_long_cells()
    reader = csv.reader(
        sample, delimiter=separator, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    )
    rows, line = [], 1
    with suppress(csv.Error):
        for cells in reader:
            if any(cell.strip().strip(_SEPARATORS) for cell in cells):
                rows.append((line, cells))
            line = reader.line_num + 1
    return rows


def _separator_for(path: Path, width: int, rows_by_separator: dict[str, list[Row]]) -> str:
    """The separator that gives most rows that many cells."""
    fitting = {}
    for separator, rows in rows_by_separator.items():
        count = sum(_width(cells) <= width <= len(cells) for _, cells in rows)
        # A character that fits under half of the rows is just part of their text.
        fitting[separator] = count if 2 * count >= len(rows) or len(rows_by_separator) == 1 else 0
    if not any(fitting.values()):
        found = max(len(rows[0][1]) for rows in rows_by_separator.values() if rows)
        raise SourceError(
            f"{path}: columns has {width} names, but the first row has {found} cells. "
            "Give each cell a name, or set separator."
        )
    best, *tied = (each for each in fitting if fitting[each] == max(fitting.values()))
    if "\t" in tied and width > 1:
        return "\t"  # Tabs are rare inside text.
    if tied and width > 1 and best != "\t":
        raise SourceError(
            f"{path}: both {best!r} and {tied[0]!r} give {width} columns. Set separator to one."
        )
    return best


def _named_header(
    rows_by_separator: dict[str, list[Row]], expected: Collection[str]
) -> tuple[str, Row] | None:
    def matches(cells: list[str]) -> int:
        return sum(cell.strip().lower() in expected for cell in cells)

    found = [
        (separator, row)
        for separator, rows in rows_by_separator.items()
        for row in rows[:_TITLE_ROWS]
        if matches(row[1])
    ]
    # A title may itself be an expected word, so the row with the most of them wins.
    return min(found, key=lambda each: (-matches(each[1][1]), each[1][0]), default=None)


def _likely_header(rows_by_separator: dict[str, list[Row]], is_first: bool) -> tuple[str, Row]:
    """The header under the separator that most rows agree with; failing that, a single column."""
    found = []
    for separator, rows in rows_by_separator.items():
        if (start := header_position(rows[:1] if is_first else rows)) is not None:
            line, header = rows[start]
            fitting = sum(len(cells) == len(header) for _, cells in rows[start:])
            found.append(((fitting, -line, len(header)), separator, rows[start]))
    if found:
        return max(found, key=lambda each: each[0])[1:]
    return next((separator, rows[0]) for separator, rows in rows_by_separator.items() if rows)


def header_position(rows: list[Row]) -> int | None:
    """Which row heads a table of several columns, if there is such a table."""
    for position, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        if _width(cells) < 2:
            continue
        below = [row for _, row in rows[position + 1 :]]
        if _all_match(_IDENTIFIER, cells) and position == 0:
            return 0
        if below and _width(cells) < median_low(map(_width, below)):
            continue
        # Skip the rows above as a title only if this row has names and the rest match its width.
        lined_up = bool(below) and median_low(map(len, below)) == len(cells)
        if position == 0 or (lined_up and _all_match(_NAME, cells)):
            return position
        break
    return 0 if rows and _width(rows[0][1]) > 1 else None


def _width(cells: list[str]) -> int:
    """The number of cells up to the last that holds something."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _all_match(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return all(pattern.fullmatch(name) for name in map(str.strip, cells) if name)
