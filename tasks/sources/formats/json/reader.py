"""JSON Lines, and `.json` files: an array of rows, an object that holds them, or JSON Lines.

Python's decoder reads one row at a time, from a line or from a sliding window over the file, so
memory is bounded. Arrow's own reader turns date-like text into timestamps and cannot name a line.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from ....system.errors import SourceError
from ....system.settings import packaged_table
from ....system.text_files import MAX_LINE_CHARACTERS, NOT_TEXT, open_text, read_lines
from ..options import ReadOptions
from .paths import Values, find_rows, rows_at
from .shape import TOO_DEEP, SizedRows, json_batches

WINDOW_CHARACTERS = 2**20
# If the window ends inside a token such as `-Infinity`, the error points to the token's start.
_LONGEST_TOKEN = 16
_ADVICE = "Write an array of JSON objects, or one object on each line."
_VISIBLE = re.compile(r"[^ \t\n]")
_KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false", list: "a list"}
_LINES_ADVICE = "Write one whole JSON object on each line."
_AS_ARRAY = "If the file is one JSON array, change .jsonl to .json in its name."


def read(*paths: Path, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    """The rows of all `paths`, which have the same suffix, under one schema."""
    is_lines = paths[0].name.lower().endswith((".jsonl", ".jsonl.gz", ".jsonl.zst"))
    values, advice = (_rows_of_lines, _LINES_ADVICE) if is_lines else (_rows_of_json, _ADVICE)

    def rows() -> SizedRows:
        has_keys = False
        for path in paths:
            name = str(path)
            for line, row, size in _with_named_turns(values(path, options.rows_at)):
                if not isinstance(row, dict):
                    kind = _KINDS.get(type(row), "null")
                    raise SourceError(f"{path}:{line}: this is {kind}, not a row. {advice}")
                has_keys = has_keys or bool(row)
                yield (f"{name}:{line}", row), size
            if not has_keys:
                raise SourceError(f"{path}: the file is empty. {advice}")

    return json_batches(rows)


def _with_named_turns(values: Values) -> Values:
    """A row that is a bare list of turns becomes the column `messages`."""
    keys = packaged_table("spellings.toml")["keys"]["role"]
    for line, row, size in values:
        is_turns = type(row) is list and row and type(row[0]) is dict and row[0].keys() & keys
        yield line, {"messages": row} if is_turns else row, size


def _rows_of_lines(path: Path, keys: str | None) -> Values:
    return rows_at(path, _lines(path), keys)


def _lines(path: Path) -> Values:
    for line, text in enumerate(read_lines(path), 1):
        if text.isspace():
            continue
        try:
            value = _DECODER.decode(text)
        except json.JSONDecodeError as error:
            is_array = line == 1 and text.lstrip().startswith("[")
            raise SourceError(
                f"{path}:{line}: not valid JSON ({error.msg}, column {error.pos + 1}). "
                + (_AS_ARRAY if is_array else _LINES_ADVICE)
            ) from None
        except (ValueError, RecursionError) as error:
            raise _unreadable(path, line, error) from None
        yield line, value, len(text)


def _rows_of_json(path: Path, keys: str | None) -> Values:
    with open_text(path) as file:
        window = _Window(path, file)
        if window.skip("["):
            yield from rows_at(path, _items(window), keys)
        elif window.peek():
            first = window.value()
            if isinstance(first[1], dict) and not keys and not window.peek():
                keys = find_rows(path, first[1])
            yield from rows_at(path, chain([first], _other_values(window)), keys)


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
                value, end = _DECODER.raw_decode(self._text, self._at)
                break
            except json.JSONDecodeError as error:
                near_end = error.pos + _LONGEST_TOKEN > len(self._text)
                may_go_on = near_end or error.msg.startswith("Unterminated string")
                if not (may_go_on and self._read_more()):
                    self._move(error.pos)
                    raise self.invalid(error.msg.removesuffix(" at")) from None
            except (ValueError, RecursionError) as error:
                raise _unreadable(self.path, self._line, error) from None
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
        more = self._file.read(min(max(left, WINDOW_CHARACTERS), MAX_LINE_CHARACTERS - left))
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


def _other_values(window: _Window) -> Values:
    while window.peek():
        yield window.value()


def _unreadable(path: Path, line: int, error: ValueError | RecursionError) -> SourceError:
    return SourceError(f"{path}:{line}: {TOO_DEEP if isinstance(error, RecursionError) else error}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        repeated = next(key for key, _ in pairs if values.pop(key, pairs) is pairs)
        raise ValueError(f"the key {repeated!r} is there twice. Keep one.")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
