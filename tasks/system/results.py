"""What the functions of the Python API return."""

import dataclasses
import html
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from .log import plain

_SHOWN_ROWS = 40
_SHOWN_CHARACTERS = 400


class Result(ABC):
    """The base of a frozen dataclass that a command returns. It replaces the dataclass's repr."""

    def __init_subclass__(cls) -> None:
        # A dataclass keeps a repr that its class defines, and would otherwise print every field.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    @property
    def is_main_process(self) -> bool:
        """False in all but one of the processes of `accelerate launch`."""
        return True

    @property
    def failed(self) -> bool:
        """Whether the command exits with status 1."""
        return bool(self.all_errors())

    def all_warnings(self) -> list[str]:
        return list(getattr(self, "warnings", ()))

    def all_errors(self) -> list[str]:
        """Why some of the work was not done. The rest was."""
        return []

    @abstractmethod
    def summary(self) -> str:
        """One short line, such as "train: 12 tasks from 3 datasets"."""

    def payload(self) -> Any:
        """What `to_json` converts. It may hold dataclasses, tuples and paths."""
        return self

    def to_json(self) -> Any:
        """The dicts and lists that the command prints as JSON."""
        return json.loads(json.dumps(self.payload(), default=_as_json))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.summary()}>"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(plain(self.summary()))}</p>"


class Table(Result):
    """A result that is mainly a table."""

    # For a table with no rows.
    empty_columns: ClassVar[Sequence[str]] = ()

    @abstractmethod
    def records(self) -> Sequence[Mapping[str, Any]]:
        """One flat dict for each row."""

    def to_pandas(self) -> Any:
        """The table as a `pandas.DataFrame`."""
        import pandas

        return pandas.DataFrame(self.records() or dict.fromkeys(self.empty_columns, ()))

    def _repr_html_(self) -> str:
        rest = len(frame := self.to_pandas()) - _SHOWN_ROWS
        cells = frame.head(_SHOWN_ROWS).dropna(axis="columns", how="all").map(_text, "ignore")
        # The classes stop notebooks from reading dollar signs in users' text as mathematics.
        table = cells.to_html(index=False, na_rep="", classes="tex2jax_ignore mathjax_ignore")
        more = f"<p>{rest:,} more rows are in <code>to_pandas()</code>.</p>" if rest > 0 else ""
        return f"{super()._repr_html_()}{table}{more}"


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    text = plain(value)
    # The middle goes, since a prompt's question is often at its end.
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
