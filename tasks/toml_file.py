"""Typed reading of settings, with messages that name the file and line."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from .errors import ExperimentError, PromptmixError, suggest

MAX_BYTES = 4_000_000
# TOML's own limit, which tomllib does not enforce.
_LARGEST_INTEGER = 2**63 - 1
# A dotted key of over 100 parts. tomllib's memory use is quadratic in their number.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")

# A quoted or bare word, and the mark after it if it is a key; or a comment.
_WORD = re.compile(r"""#.*|(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|([\w-]++))\s*+([=.\]])?""")


@dataclass(frozen=True)
class Kind:
    """What a setting may hold."""

    # Completes "KEY must be ..." in an error message.
    wanted: str
    accepts: Callable[[Any], bool]


TEXT = Kind("text in quotes", lambda value: isinstance(value, str))
FLAG = Kind("true or false", lambda value: isinstance(value, bool))
INTEGER = Kind("a whole number", lambda value: type(value) is int)
NUMBER = Kind("a number", lambda value: type(value) in (int, float))
TABLE = Kind("a table", lambda value: isinstance(value, Mapping))
_TEXTS = Kind(
    'a list of texts, such as ["a", "b"]',
    lambda value: isinstance(value, str | list) and all(map(TEXT.accepts, value)),
)


@dataclass(frozen=True)
class Section:
    """One table of a TOML file."""

    path: Path
    text: str
    values: Mapping[str, Any]
    keys: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Section":
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ExperimentError(f"{path}: the file is over {MAX_BYTES:,} bytes. Shorten it.")
            text = path.read_text(encoding="utf-8-sig")
            if deep := _DEEP_KEY.search(text):
                line = text.count("\n", 0, deep.start()) + 1
                raise ExperimentError(f"{path}:{line}: the key is nested too deeply. Shorten it.")
            return cls(path, text, tomllib.loads(text))
        except OSError as error:
            raise ExperimentError(f"{path}: cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise ExperimentError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
        except RecursionError:
            raise ExperimentError(f"{path}: values are nested too deeply. Flatten them.") from None
        except ValueError as error:
            raise ExperimentError(f"{path}: not valid TOML: {error}. Correct that line.") from None

    @classmethod
    def given(cls, values: Mapping[str, Any], name: str) -> "Section":
        """Settings from a program or from flags. Messages have `name` in place of a line."""
        return cls(Path(name), "", values)

    def error(self, key: str, problem: str) -> ExperimentError:
        return ExperimentError(f"{self.place(key)}: {problem}")

    @contextmanager
    def locating(self, key: str) -> Iterator[None]:
        """Adds the line of `key` to errors raised while finding the path that it names."""
        try:
            yield
        except PromptmixError as error:
            raise self.error(key, str(error)) from None
        # pathlib raises these for a name too long, an unknown ~user and a NUL.
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).rstrip(".")
            raise self.error(key, f"{key} is not a usable path ({cause}). Correct it.") from None

    def place(self, *keys: str) -> str:
        """The file and line of a key, or of the table. tomllib keeps no lines, so this searches."""
        if self.values and not self.text:
            return str(self.path)
        line = 1
        for name in (*self.keys, *keys):
            lines = _key_lines(self.text).get(name, ())
            if (index := bisect_left(lines, line)) < len(lines):
                line = lines[index]
        return f"{self.path}:{line}"

    def allow_only(self, known: Collection[str]) -> None:
        for key in self.values:
            if key not in known:
                raise self.error(key, f"unknown setting {key!r}. {suggest(key.lower(), known)}")

    def get(self, key: str, kind: Kind, default: object = None) -> Any:
        value = self.values.get(key, default)
        if key in self.values and not kind.accepts(value):
            raise self.error(key, f"{key} must be {kind.wanted}, not {value!r:.60}.")
        return value

    def checked(self, kinds: Mapping[str, Kind]) -> dict[str, Any]:
        """The values of those keys of `kinds` that are set."""
        return {key: self.get(key, kinds[key]) for key in self.values if key in kinds}

    def section(self, key: str) -> "Section":
        return Section(self.path, self.text, self.get(key, TABLE, {}), (*self.keys, key))

    def sections(self) -> Iterator[tuple[str, "Section"]]:
        return ((key, self.section(key)) for key in self.values)

    def string(self, key: str, default: str = "") -> str:
        return str(self.get(key, TEXT, default))

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.get(key, FLAG, default))

    def integer(self, key: str, default: int, *, minimum: int) -> int:
        value = int(self.get(key, INTEGER, default))
        if value < minimum:
            raise self.error(key, f"{key} is {value}. Make it {minimum} or more.")
        if value > _LARGEST_INTEGER:
            raise self.error(key, f"{key} is too large. Make it {_LARGEST_INTEGER:,} or less.")
        return value

    def number(self, key: str, default: float, *, may_be_zero: bool = False) -> float:
        def accepts(value: Any) -> bool:
            return NUMBER.accepts(value) and (0 < value < 1e18 or (may_be_zero and value == 0))

        return float(self.get(key, Kind("a number above 0", accepts), default))

    def option(self, key: str, options: Collection[str]) -> str:
        """One of `options`, of which the first is the default."""
        value = self.string(key, next(iter(options))).lower()
        if value not in options:
            raise self.error(key, f"unknown {key} {value!r}. Choose from {', '.join(options)}.")
        return value

    def strings(self, key: str, default: tuple[str, ...] = ()) -> tuple[str, ...]:
        value = self.get(key, _TEXTS, default)
        return (value,) if isinstance(value, str) else tuple(value)


@lru_cache(maxsize=8)
def _key_lines(text: str) -> dict[str, list[int]]:
    """The lines that each key is on, so that a file of many tables is searched only once."""
    lines: dict[str, list[int]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        # Outside a table's header, ] ends a list and not a key.
        marks = ("=", ".", "]") if line.lstrip().startswith("[") else ("=", ".")
        for *spellings, mark in _WORD.findall(line):
            if mark in marks:
                lines.setdefault("".join(spellings), []).append(number)
    return lines
