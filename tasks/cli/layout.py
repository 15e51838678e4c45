"""Fits prose and tables to a width. Lines break only between words, so no name is ever split."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

# A word, with the spaces before it. What a user may copy counts as one word: a `command`, a
# "string", a setting = value, or a --flag with its VALUE.
_WORD = re.compile(r'( *)((?:`[^`]*`|"[^"]{0,60}"| = |--[a-z-]+ [A-Z]+\b|[^ ])+)')
_GAP, _TIGHT_GAP = 3, 2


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
    columns: Sequence[str], rows: Sequence[Sequence[str]], width: int | None
) -> Iterator[str]:
    """The first column names the row, and a row that has only a name is a heading.

    When room is short, text that all rows share is said once above the table. Then the last columns
    go under each row, as `Column: value`, and a very long name gets a line of its own.
    """
    names, body = [each.removeprefix(">") for each in columns], [row for row in rows if row[1:]]
    widths = [max(map(cell_len, cells)) for cells in zip(names, *body, strict=True)]
    kept = [i for i in range(1, len(names)) if any(row[i] for row in body)]
    shared = [i for i in kept if columns[i] == names[i] and len({row[i] for row in body}) == 1]
    gap, moved = _GAP, []

    def beside_names() -> int:
        return sum(widths[i] + gap for i in kept)

    if width and widths[0] + beside_names() > width:
        gap = _TIGHT_GAP
        while kept and min(widths[0], width // 2) + beside_names() > width:
            moved.append(leaving := max(kept, key=lambda i: (i in shared, i)))
            kept.remove(leaving)
        widths[0] = min(widths[0], width - beside_names())

    def aligned(row: Sequence[str]) -> Iterator[str]:
        cells = [_pad(row[i], widths[i], columns[i].startswith(">")) for i in (0, *kept)]
        if cell_len(row[0]) > widths[0]:
            yield from wrap(row[0], width)
            cells[0] = " " * widths[0]
        yield (" " * gap).join(cells).rstrip()

    def labelled(row: Sequence[str], indices: Sequence[int], indent: str = "") -> list[str]:
        text = "; ".join(f"{names[i]}: {row[i]}" for i in sorted(indices) if row[i])
        return wrap(indent + text, width) if text else []

    yield from labelled(body[0], [i for i in moved if i in shared]) if body else ()
    yield from aligned(names)
    yield "\u2500" * (widths[0] + beside_names())
    for row in rows:
        if row[1:]:
            yield from aligned(row)
            yield from labelled(row, [i for i in moved if i not in shared], "    ")
        else:
            yield from wrap(row[0], width)


def _pad(cell: str, width: int, right: bool) -> str:
    room = " " * (width - cell_len(cell))
    return room + cell if right else cell + room
