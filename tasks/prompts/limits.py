"""Bounds on what a template may do with one row. Jinja's sandbox limits reach, not effort."""

import re
import time
from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    Sequence,
    ValuesView,
)
from types import GeneratorType
from typing import Any

from jinja2.exceptions import SecurityError
from jinja2.utils import Namespace

MAX_STEPS = 250_000
MAX_CHARACTERS = 50_000_000
MAX_SECONDS = 2
MAX_NUMBER_BITS = 4096

_CHARACTERS_PER_ITEM = 8
_STEPS_BETWEEN_CLOCKS = 32
# A filter on more characters or items than this takes long enough to be worth timing.
_LONG = 10_000
# Filters that only iterate over their subject, so that the clock can be read as they do.
_ITERATING = frozenset(
    {"batch", "groupby", "max", "min", "reject", "rejectattr", "select", "selectattr"}
    | {"sum", "unique"}
)
_TEXTS = (str, bytes)
_ONLY_TEXT = frozenset({str})
_SEQUENCES = (str, list, tuple, range)
_CONTAINERS = (list, tuple, dict, set, ValuesView, ItemsView, KeysView)
_FORMAT_SPEC = re.compile(r"%(?:\([^)]*\))?[-+ #.*\d]*|\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}")
# Filters and methods that make as much as a number among their arguments says.
_WIDTH_TAKERS = frozenset({"batch", "center", "ljust", "rjust", "slice", "to_bytes", "zfill"})
# Those that may put an argument, or that much space, after each character of their subject.
_INSERTERS = frozenset({"expandtabs", "indent", "pprint", "tojson", "translate", "urlize"})


class LimitError(SecurityError):
    pass


class Budget:
    """What is left for the current row. Large results are charged before they are made."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._steps = self._characters = 0
        self._deadline: float | None = None

    def step(self) -> None:
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_CLOCKS:
            return
        if self._steps > MAX_STEPS:
            raise LimitError(f"it takes over {MAX_STEPS:,} steps for one row")
        self._read_clock()

    def charge(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            raise LimitError(f"it builds over {MAX_CHARACTERS:,} characters for one row")

    def keep(self, value: Any) -> Any:
        self.charge(len(value) if type(value) is str else self._size(value))
        return value

    def loop(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.step()
            yield item

    def operate(self, operator: str, left: Any, right: Any) -> None:
        """Charges for a binary operator."""
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            if (bits * right if operator == "**" else bits + right.bit_length()) > MAX_NUMBER_BITS:
                raise LimitError(f"it computes a number of over {MAX_NUMBER_BITS:,} bits")
        elif operator == "+":
            self.charge(self._size(left) + self._size(right))
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            times, value = (left, right) if isinstance(left, int) else (right, left)
            self.charge(max(times, 0) * self._size(value))
        elif operator == "%" and isinstance(left, str | bytes):
            self.charge(self._formatted_size(left, right if type(right) is tuple else [right]))

    def before_call(self, name: str, subject: Any, arguments: Sequence[Any]) -> None:
        """Charges for a filter or method whose result may far exceed its subject."""
        self.step()
        if name == "replace" and len(arguments) > 1:
            old, new = arguments[:2]
            hits = len(subject) if isinstance(subject, bytes) else str(subject).count(str(old))
            self.charge(hits * self._size(new))
        elif name == "join" and arguments:
            self.charge((1 + len(subject)) * (1 + sum(map(len, map(str, arguments[:1])))))
        elif name in ("format", "format_map"):
            self.charge(self._formatted_size(subject, arguments))
        elif name in _WIDTH_TAKERS:
            self.charge(_largest(arguments) * (1 + sum(map(self._size, arguments))))
        elif name in _INSERTERS:
            self.charge(self._size(subject) * (_largest(arguments) + self._size(list(arguments))))
        elif name == "wordwrap":
            self.charge(self._size(subject) * sum(len(x) for x in arguments if isinstance(x, str)))
        elif name == "round" and _largest(arguments) > MAX_NUMBER_BITS:
            raise LimitError(f"it computes a number of over {MAX_NUMBER_BITS:,} bits")

    def guard_filter(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        # Some filters are given Jinja's context or environment first.
        at = 1 if hasattr(function, "jinja_pass_arg") else 0

        def guarded(*arguments: Any, **named: Any) -> Any:
            subject, rest = arguments[at], arguments[at + 1 :]
            is_long = isinstance(subject, _SEQUENCES) and len(subject) > _LONG
            if name == "join":
                subject = list(subject)
            elif name in _ITERATING and (is_long or isinstance(subject, GeneratorType)):
                subject = self._timed(subject)
            # `old` before `new`.
            by_name = [named[key] for key in sorted(named, reverse=True)] if named else ()
            self.before_call(name, subject, [*rest, *by_name])
            result = function(*arguments[:at], subject, *rest, **named)
            if is_long:
                self._read_clock()
            return self.keep(result)

        return called_like(function, guarded)

    def _timed(self, items: Iterable[Any]) -> Iterator[Any]:
        for count, item in enumerate(items, 1):
            if not count % _STEPS_BETWEEN_CLOCKS:
                self._read_clock()
            yield item

    def _read_clock(self) -> None:
        """The first reading starts the time, so that a typical row never pays for one."""
        if self._deadline is None:
            self._deadline = time.thread_time() + MAX_SECONDS
        elif time.thread_time() > self._deadline:
            raise LimitError(f"it takes over {MAX_SECONDS} s for one row")

    def _size(self, value: Any) -> int:
        """Roughly its length as text. Shared parts count each time, as they would print."""
        if isinstance(value, _TEXTS):
            return len(value)
        if type(value) is list and _ONLY_TEXT.issuperset(map(type, value)):
            self.step()
            return _CHARACTERS_PER_ITEM * len(value) + sum(map(len, value))
        if isinstance(value, int):
            return value.bit_length() // 3
        if isinstance(value, Namespace):
            value = object.__getattribute__(value, "__dict__")
        if not isinstance(value, _CONTAINERS):
            return 0
        self.step()
        items = (*value, *value.values()) if isinstance(value, Mapping) else value
        return _CHARACTERS_PER_ITEM * len(items) + sum(map(self._size, items))

    def _formatted_size(self, pattern: Any, arguments: Sequence[Any]) -> int:
        specs = _FORMAT_SPEC.findall(str(pattern))
        widths = sum(int(n[:20]) for spec in specs for n in re.findall(r"\d+", spec))
        taken = sum("*" in spec or "{" in spec[1:] for spec in specs)
        return widths + len(specs) * self._size(list(arguments)) + taken * _largest(arguments)


def called_like(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Has Jinja give `wrapper` the same first argument. `functools.wraps` takes far longer."""
    if passed := getattr(function, "jinja_pass_arg", None):
        wrapper.jinja_pass_arg = passed  # type: ignore[attr-defined]
    return wrapper


def _largest(arguments: Iterable[Any]) -> int:
    values = (x for a in arguments for x in (a.values() if isinstance(a, Mapping) else [a]))
    numbers = (str(x)[:20] for x in values if isinstance(x, int | str))
    return max((int(n) for n in (x.lstrip("-") for x in numbers) if n.isdecimal()), default=0)
