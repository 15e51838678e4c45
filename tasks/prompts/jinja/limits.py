"""Stops a template that runs away on one row. It catches mistakes, and is no security boundary."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jinja2.exceptions import SecurityError

MAX_STEPS = 250_000
MAX_CHARACTERS = 50_000_000
MAX_SECONDS = 2
MAX_NUMBER_BITS = 4096

_CHARACTERS_PER_ITEM = 8
_SECONDS_BETWEEN_READINGS = 0.01
_PADDING = frozenset({"batch", "center", "indent", "ljust", "rjust", "slice", "zfill"})
# As in "%9d" and "{:>9}". It is empty where an argument gives it, as in "%*d" and "{:>{}}".
_FORMAT_WIDTH = re.compile(r"(?:%[-+ #.]*|\{\w*:[^\d{}]{0,3})(?:(\d{1,20})|[*{])")
# The filters and methods whose result can be far larger than what they are given.
GROWING = _PADDING | {"format", "join", "replace"}


class LimitError(SecurityError):
    pass


class Budget:
    """What the current row has used. A result that may be huge is charged before it is made."""

    def __init__(self) -> None:
        self._next_reading = 0.0
        self.reset()

    def reset(self) -> None:
        self._steps = self._characters = 0
        self._deadline = 0.0

    def step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise LimitError(f"it takes over {MAX_STEPS:,} steps for one row")
        # CPU time is much slower to read than the wall clock. Its first reading starts the count.
        if time.monotonic() > self._next_reading:
            self._next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS
            self._deadline = self._deadline or time.thread_time() + MAX_SECONDS
            if time.thread_time() > self._deadline:
                raise LimitError(f"it takes over {MAX_SECONDS} s for one row")

    def loop(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.step()
            yield item

    def keep(self, value: Any) -> Any:
        self._charge(len(value) if type(value) is str else self._size(value))
        return value

    def before_operator(self, operator: str, left: Any, right: Any) -> None:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            if (bits * right if operator == "**" else bits + right.bit_length()) > MAX_NUMBER_BITS:
                raise LimitError(f"it computes a number of over {MAX_NUMBER_BITS:,} bits")
        elif operator == "+":
            self._charge(self._size(left) + self._size(right))
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            times, value = (left, right) if isinstance(left, int) else (right, left)
            self._charge(max(times, 0) * self._size(value))
        elif operator == "%":
            self.before_growing("format", left, right if type(right) is tuple else ())

    def before_growing(self, name: str, subject: Any, arguments: Sequence[Any]) -> None:
        """For a filter or method in `GROWING`. The subject of `join` is its list."""
        if name == "replace" and len(arguments) > 1:
            self._charge(str(subject).count(str(arguments[0])) * self._size(arguments[1]))
        elif name == "join" and arguments:
            self._charge(len(subject) * self._size(arguments[0]))
        elif name == "format":
            widths = _FORMAT_WIDTH.findall(str(subject))
            self._charge(sum(int(width or _largest(arguments)) for width in widths))
        elif name in _PADDING:
            lines = 1 + str(subject).count("\n") if name == "indent" else 1
            self._charge(lines * _largest(arguments))

    def _charge(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            raise LimitError(f"it builds over {MAX_CHARACTERS:,} characters for one row")

    def _size(self, value: Any) -> int:
        """Roughly its length as text. Shared parts count each time, as they would print."""
        if isinstance(value, (str, bytes)):
            return len(value)
        if not isinstance(value, (list, tuple, dict)):
            return 0
        self.step()
        size = _CHARACTERS_PER_ITEM * len(value)
        for item in value.values() if isinstance(value, dict) else value:
            size += len(item) if type(item) is str else self._size(item)
        return size


def _largest(arguments: Iterable[Any]) -> int:
    return max([0, *(number for number in arguments if isinstance(number, int))])
