"""Prints prose, tables and JSON. What users wrote is shown as text, never as markup or codes."""

import dataclasses
import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from ..system.log import plain
from .layout import table_lines, wrap


def screen_width(*, stderr: bool = False) -> int | None:
    """The terminal's width, or COLUMNS. A file or a pipe has no limit unless COLUMNS is set."""
    console = Console(stderr=stderr)
    has_width = console.is_terminal or os.environ.get("COLUMNS", "").isdigit()
    return console.width or None if has_width else None


def say(text: str = "", style: str = "") -> None:
    """Prints prose, wrapped at words."""
    width = screen_width()
    lines = (part for line in plain(text).split("\n") for part in wrap(line, width))
    say_verbatim("\n".join(lines), style)


def say_verbatim(text: str, style: str = "") -> None:
    """Adds no line breaks: for commands, paths and other text that may be copied."""
    # As standard error does, escape what the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    lines = (line.rstrip(" ") for line in plain(text).split("\n"))
    Console(soft_wrap=True).print(Text("\n".join(lines), style))


def warn(text: str, label: str = "warning") -> None:
    message = Text(_wrapped_message(f"{label}: {text}"))
    message.stylize("bold red" if label == "error" else "yellow", 0, len(label) + 1)
    Console(stderr=True, soft_wrap=True).print(message)


class LogPrinter(logging.Handler):
    """Prints what the library logs, wrapped as the commands' own warnings are."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_wrapped_message(self.format(record)), file=sys.stderr)


def _wrapped_message(text: str) -> str:
    """Lines after the first quote a file or a command, so they stay as they are."""
    first, *quoted = plain(text).split("\n")
    return "\n".join([*wrap(first, screen_width(stderr=True)), *quoted])


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=dataclasses.asdict))


def print_table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], note: str = ""
) -> None:
    """Prints a table that fits the screen. Columns that are empty in every row are left out.

    Args:
        title: The line above the table.
        columns: Their names, the least needed last. One that starts with `>` is aligned right.
        rows: Each row's cells, or only a heading. Integers get thousands separators.
        note: A line under the table.
    """
    cells = [list(map(_cell, row)) for row in rows]
    say(title, "bold")
    say_verbatim("\n".join(table_lines(columns, cells, screen_width())))
    if note:
        say(note, "dim")
    say()


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return plain(value).replace("\n", "\\n").replace("\t", "\\t")


def reasons(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
