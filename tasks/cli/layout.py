"""Fits prose and tables to a width. Lines break only between words, so no name is ever split."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

# A word, with the spaces before it. What a user may copy counts as one word: a `command`, a
# "string", a setting = value, or a --flag with its VALUE.
_WORD = re.compile(r'( *)((?:`[^`]*`|"[^"]{0,60}"| = |--[a-z-]+ [A-Z]+\b|[^ ])+)')
_GAP, _TIGHT_GAP = 3, 2
# When room is short, the first column keeps enough for this share of its names.
_NAMES_THAT_FIT = 0.9
_STACK_INDENT = 4


@dataclass(frozen=True)
class Heading:
    """A line among a table's rows, above those that belong to it."""

    text: str


def wrap(line: str, width: int | None) -> list[str]:
    """Keeps the line's indent. A word that is longer than `width` gets a line of its own."""
    if width is None or cell_len(line) <= width:
        return [line]
    indent = " " * (len(line) - len(line.lstrip(" ")))
    lines: list[str] = []
    for spaces, word in _WORD.findall(line):
        if lines and cell_len(lines[-1] + spaces + word) <= width:
            lines[-1] += spaces + word
        else:
            lines.append(indent + word)
    return lines


def table_lines(
    columns: Sequence[str],
    rows: Sequence[Sequence[str] | Heading],
    lesser: Sequence[str],
    width: int | None,
) -> Iterator[str]:
    """The first column names the row. The others stay as columns while there is room.

    One that does not fit is stacked under each row as `Column: value`, or is said once above the
    table if all rows agree. A name that is too long for its column gets a line of its own.
    """
    names = [column.removeprefix(">") for column in columns]
    body = [row for row in rows if not isinstance(row, Heading)]
    values = [{row[index] for row in body} for index in range(len(names))]
    widths = [max(map(cell_len, {name, *cells})) for name, cells in zip(names, values, strict=True)]
    filled = [index for index in range(1, len(names)) if any(values[index]) or not body]
    uniform = {i for i in filled if len(values[i]) == 1 and not columns[i].startswith(">")}

    kept, gap = filled, _GAP
    if width is not None and widths[0] + sum(widths[i] + gap for i in filled) > width:
        gap = _TIGHT_GAP
        rank = {name: place for place, name in enumerate(lesser, 1)}
        by_need = sorted(filled, key=lambda i: (rank.get(names[i], 0), widths[i]))
        lengths = sorted(cell_len(row[0]) for row in body) or [0]
        usual = lengths[int(len(lengths) * _NAMES_THAT_FIT)]
        least = max(cell_len(names[0]), min(usual, width // 2))
        kept = [*_fitting([i for i in by_need if i not in uniform], widths, width - least)]
        room = width - sum(widths[i] + gap for i in kept)
        widths[0] = min(widths[0], room)
        kept += _fitting([i for i in by_need if i in uniform], widths, room - widths[0])
        kept.sort()
    moved = [index for index in filled if index not in kept]

    def aligned(row: Sequence[str]) -> Iterator[str]:
        cells = [_pad(row[i], widths[i], columns[i].startswith(">")) for i in (0, *kept)]
        if cell_len(row[0]) > widths[0]:
            yield from wrap(row[0], width)
            cells[0] = " " * widths[0]
        if line := (" " * gap).join(cells).rstrip():
            yield line

    yield from _labelled([(names[i], body[0][i]) for i in moved if i in uniform], 0, width)
    yield from aligned(names)
    yield "\u2500" * (widths[0] + sum(widths[i] + gap for i in kept))
    for row in rows:
        if isinstance(row, Heading):
            yield from wrap(row.text, width)
        else:
            yield from aligned(row)
            stacked = [(names[i], row[i]) for i in moved if row[i] and i not in uniform]
            yield from _labelled(stacked, _STACK_INDENT, width)


def _fitting(columns: Sequence[int], widths: Sequence[int], room: int) -> Iterator[int]:
    for index in columns:
        if widths[index] + _TIGHT_GAP <= room:
            room -= widths[index] + _TIGHT_GAP
            yield index


def _pad(cell: str, width: int, right: bool) -> str:
    room = " " * (width - cell_len(cell))
    return room + cell if right else cell + room


def _labelled(cells: Sequence[tuple[str, str]], indent: int, width: int | None) -> list[str]:
    """`Column: value` for each, several to a line where they fit."""
    lines: list[str] = []
    for name, value in cells:
        cell = f"{name}: {value}"
        if lines and (width is None or cell_len(f"{lines[-1]}; {cell}") <= width):
            lines[-1] += f"; {cell}"
        else:
            lines += wrap(" " * indent + cell, width)
    return lines
