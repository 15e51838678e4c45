"""`.json` files as Arrow batches: an array of rows, an object that holds them, or JSON Lines.

Python's decoder reads one row at a time from a sliding window over the file. So memory is bounded,
and values and errors are the same as for JSON Lines.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from ...errors import SourceError
from ...tables import MAX_LINE_CHARACTERS, NOT_TEXT, open_text
from .json_paths import find_rows, rows_at
from .json_rows import DECODER, Values, read_rows, unreadable
from .options import ReadOptions

_WINDOW_CHARACTERS = 2**20
# If the window ends inside a token such as `-Infinity`, the error points to the token's start.
_LONGEST_TOKEN = 16
_ADVICE = "Write an array of JSON objects, or one object on each line."
_VISIBLE = re.compile(r"[^ \t\n]")


def read(*paths: Path, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    return read_rows(paths, lambda path: _rows(path, options.rows_at), _ADVICE)


def _rows(path: Path, keys: str | None) -> Values:
    with open_text(path) as file:
        window = _Window(path, file)
        if window.skip("["):
            yield from rows_at(path, _items(window), keys)
        elif window.peek():
            first = window.value()
            if isinstance(first[1], dict) and not keys and not window.peek():
                keys = find_rows(path, first[1])
            yield from rows_at(path, chain([first], _lines(window)), keys)


class _Window:
    def __init__(self, path: Path, file: TextIO) -> None:
        self.path, self._file = path, file
        self._text, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while not (found := _VISIBLE.search(self._text, self._at)):
            self._move(len(self._text))
            if not self._read_more():
                return ""
        self._move(found.start())
        return found[0]

    def skip(self, mark: str) -> bool:
        if found := self.peek() == mark:
            self._at += 1
        return found

    def value(self) -> tuple[int, Any, int]:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                near_end = error.pos + _LONGEST_TOKEN > len(self._text)
                may_go_on = near_end or error.msg.startswith("Unterminated string")
                if not (may_go_on and self._read_more()):
                    self._move(error.pos)
                    raise self.invalid(error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError) as error:
                raise unreadable(self.path, self._line, error) from None
        found = self._line, value, end - self._at
        self._move(end)
        return found

    def invalid(self, cause: str) -> SourceError:
        rest = self._text[self._at : self._at + 30].partition("\n")[0]
        where = f"at {rest!r}" if rest else "at the end"
        return SourceError(f"{self.path}:{self._line}: not valid JSON ({cause} {where}). {_ADVICE}")

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Doubles the unread part of the window, so that a long row is decoded only a few times."""
        left = len(self._text) - self._at
        if left >= MAX_LINE_CHARACTERS:
            raise SourceError(
                f"{self.path}:{self._line}: the row or object reaches the limit of "
                f"{MAX_LINE_CHARACTERS:,} characters. {_ADVICE}"
            )
        more = self._file.read(min(max(left, _WINDOW_CHARACTERS), MAX_LINE_CHARACTERS - left))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        if ("\0" in more or not more.isascii()) and (bad := NOT_TEXT.search(self._text, left)):
            self._move(bad.start())
            raise SourceError(
                f"{self.path}:{self._line}: this is not UTF-8 text, or it holds a NUL. "
                "Save the file as UTF-8 text."
            )
        return bool(more)


def _items(window: _Window) -> Values:
    if not window.skip("]"):
        yield window.value()
        while window.skip(","):
            yield window.value()
        if not window.skip("]"):
            raise window.invalid("Expecting ',' or ']'")
    if window.peek():
        raise window.invalid("More text after the array")


def _lines(window: _Window) -> Values:
    while window.peek():
        yield window.value()
