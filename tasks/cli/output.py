"""Tables, JSON and progress. Whatever users wrote is shown as text, never as markup or codes."""

import dataclasses
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNLIMITED_WIDTH = 10_000
# Rich takes most of a millisecond for each row.
_MOST_FOLDED_ROWS = 500


def plain(value: object) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(value))


def say(text: str = "", style: str = "") -> None:
    # As standard error does, escape what the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    Console(soft_wrap=True).print(Text(plain(text), style))


def warn(text: str, label: str = "warning") -> None:
    heading = (f"{label}: ", "bold red" if label == "error" else "yellow")
    Console(stderr=True, soft_wrap=True).print(Text.assemble(heading, plain(text)))


def fail_on(errors: Iterable[str]) -> None:
    """Reports all of `errors` together, if there are any, and exits with status 1."""
    distinct = dict.fromkeys(errors)
    for error in distinct:
        warn(error, "error")
    if distinct:
        raise typer.Exit(1)


def fail_on_stopped_tasks(errors: Iterable[str]) -> None:
    """`errors` has one for each task that failed; each is told once, with its count."""
    stopped = Counter(errors)
    fail_on(f"{message} [stops {counted(count, 'task')}]" for message, count in stopped.items())


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=dataclasses.asdict))


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with `>` is aligned to the right."""
    cells = [[f"{c:,}" if isinstance(c, int) else plain(c) for c in row] for row in rows]
    say(title, "bold")
    if len(cells) > _MOST_FOLDED_ROWS:
        say(_aligned(columns, cells) + "\n")
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        if column.startswith(">"):
            table.add_column(column[1:], justify="right", no_wrap=True)
        else:
            table.add_column(column, overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH  # A folded name cannot be found with grep.
    console.print(table)
    say()


def _aligned(columns: Sequence[str], cells: list[list[str]]) -> str:
    """As Rich lays a table out where there is room."""
    rows = [[column.removeprefix(">") for column in columns], *cells]
    widths = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]

    def padded(cell: str, width: int, column: str) -> str:
        room = " " * (width - cell_len(cell))
        return room + cell if column.startswith(">") else cell + room

    header, *lines = ("   ".join(map(padded, row, widths, columns)) for row in rows)
    return "\n".join([header, "\u2500" * cell_len(header), *lines])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def reasons(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())


@contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner on a terminal, and one line elsewhere."""
    console = Console(stderr=True)
    if not console.is_terminal:
        console.print(Text(plain(message)), soft_wrap=True)
    with console.status(Text(plain(message))):
        yield
