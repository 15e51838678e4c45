"""Tables of settings, checked against types, with messages that name the file and line.

A setting's type is one that msgspec can convert to. In `Annotated`, a text completes "KEY must
be ...", and a function is a further test of the value.
"""

import os
import re
import tomllib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from .errors import ExperimentError, PromptmixError, suggest
from .text_files import read_text

MAX_BYTES = 4_000_000
# TOML's own limit, which tomllib does not enforce.
_LARGEST_INTEGER = 2**63 - 1
# A dotted key of over 100 parts. tomllib's memory use is quadratic in their number.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}""")

# A quoted or bare word, and the mark after it if it is a key; or a comment.
_WORD = re.compile(r"""#.*|(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|([\w-]++))\s*+([=.\]])?""")

TABLE = dict[str, Any]
Texts = tuple[str, ...]
Count = Annotated[int, msgspec.Meta(ge=0), "a whole number, 0 or more"]
Positive = Annotated[int, msgspec.Meta(ge=1), "a whole number, 1 or more"]
_WANTED: dict[object, str] = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    dict: "a table",
    tuple: 'a list of texts, such as ["a", "b"]',
}


@dataclass(frozen=True, eq=False)
class Section:
    """One table of a TOML file, or a dict that a program gave."""

    # The file's path, or what messages call the dict.
    name: str
    values: Mapping[str, Any]
    # The file's text. None for a dict.
    text: str | None = None
    keys: tuple[str | int, ...] = ()
    # For a table in a list, how many of those before it have each key.
    earlier: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Section":
        text = read_text(path, ExperimentError, MAX_BYTES)
        if deep := _DEEP_KEY.search(text):
            line = text.count("\n", 0, deep.start()) + 1
            raise ExperimentError(f"{path}:{line}: the key is nested too deeply. Shorten it.")
        try:
            return cls(str(path), tomllib.loads(text), text)
        except RecursionError:
            raise ExperimentError(f"{path}: values are nested too deeply. Flatten them.") from None
        except ValueError as error:
            raise ExperimentError(f"{path}: not valid TOML: {error}. Correct that line.") from None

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
        """The file and line of a key or of the table, or else the path to the dict."""
        name, line = self.position(*keys)
        return name if self.text is None else f"{name}:{line}"

    def position(self, *keys: str) -> tuple[str, int]:
        """As `place`, in two parts."""
        if self.text is None:
            keyed = (f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in self.keys)
            return self.name + "".join(keyed), 1
        line, skip = 1, False
        for key in (*self.keys, *keys):  # tomllib keeps no lines, so this searches.
            if isinstance(key, str):
                lines = _key_lines(self.text).get(key, [])
                index = bisect_left(lines, line) + skip * self.earlier.get(key, 0)
                line = lines[index] if index < len(lines) else line
            skip = isinstance(key, int)
        return self.name, line

    def checked(self, types: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that are not None, each as its type. An unknown key is refused."""
        for key in self.values:
            if key not in types:
                raise self.error(
                    key, f"unknown setting {key!r}. {suggest(str(key).lower(), types)}"
                )
        given = (key for key, value in self.values.items() if value is not None)
        return {key: self._convert(key, types[key]) for key in given}

    def section(self, key: str) -> "Section":
        values = {} if self.values.get(key) is None else self._convert(key, TABLE)
        return replace(self, values=values, keys=(*self.keys, key))

    def sections(self) -> dict[str, "Section"]:
        return {key: self.section(key) for key in self.values}

    def listed(self, key: str) -> Iterator["Section"]:
        """The tables of a list that has been checked."""
        earlier = Counter[str]()
        for number, table in enumerate(self.values.get(key) or ()):
            yield replace(self, values=table, keys=(*self.keys, key, number), earlier={**earlier})
            earlier.update(table.keys())

    def _convert(self, key: str, hint: Any) -> Any:
        value = self.values[key]
        if hint is Any:
            return value
        if NoneType in get_args(hint):
            hint = get_args(hint)[0]
        plain, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
        kind, wanted = get_origin(plain) or plain, [note for note in notes if isinstance(note, str)]
        if kind is Literal:
            options = get_args(plain)
            if (chosen := self._convert(key, str).lower()) not in options:
                raise self.error(
                    key, f"unknown {key} {chosen!r}. Choose from {', '.join(options)}."
                )
            return chosen
        if kind is dict and plain != TABLE and not wanted:
            table = self.section(key)  # Each entry has a line of its own.
            return table.checked(dict.fromkeys(table.values, get_args(plain)[1]))
        if type(value) is int and value > _LARGEST_INTEGER:
            raise self.error(key, f"{key} is too large. Make it {_LARGEST_INTEGER:,} or less.")
        with suppress(msgspec.ValidationError):
            given = _paths_as_text(value)
            result = msgspec.convert(
                [given] if kind is tuple and type(given) is str else given, hint
            )
            # msgspec would take a DataFrame for a table.
            is_table = kind is not dict or isinstance(value, Mapping)
            if is_table and all(test(result) for test in notes if callable(test)):
                return result
        description = wanted[-1] if wanted else _WANTED[kind]
        shown = f"a {type(value).__name__}" if "\n" in repr(value) else repr(value)[:60]
        raise self.error(key, f"{key} must be {description}, not {shown}.")


@cache
def types_of(schema: type) -> dict[str, Any]:
    """The fields of a dataclass, for `Section.checked`."""
    return get_type_hints(schema, include_extras=True)


def _paths_as_text(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    return items if isinstance(value, list) else items[0]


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
