"""Proves that a chat template copies the texts of some turns without looking at them.

The template is run once on placeholders that can only be concatenated, trimmed and output, and that
raise on any other use. If none raises, every non-empty, trimmed text takes the same path.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
from jinja2 import nodes

# These capture output as a string, which the template could then inspect.
_CAPTURING = (nodes.Macro, nodes.AssignBlock, nodes.FilterBlock, nodes.Block)
_USES = (
    *("str", "repr", "format", "hash", "len", "iter", "contains", "getitem", "getattr"),
    *("eq", "ne", "lt", "le", "gt", "ge", "mul", "rmul", "mod", "int", "float"),
)


class _ContentInspected(BaseException):
    """Not an `Exception`, since some of Jinja's tests and filters swallow those."""


class _Opaque:
    def __init__(self, text: str, is_bare: bool = False) -> None:
        self._text, self._is_bare = text, is_bare

    def __add__(self, other: Any) -> "_Opaque":
        return _Opaque(self._text + _written(other))

    def __radd__(self, other: str) -> "_Opaque":
        return _Opaque(other + self._text)

    def __bool__(self) -> bool:
        return True


def _look(*_: Any) -> Any:
    raise _ContentInspected


for _use in _USES:
    setattr(_Opaque, f"__{_use}__", _look)


def _written(value: Any) -> Any:
    return value._text if isinstance(value, _Opaque) else value


def render_blindly(
    environment: jinja2.Environment,
    source: str,
    turns: Sequence[Mapping[str, str]],
    variables: Callable[[Sequence[Mapping[str, Any]]], dict[str, Any]],
) -> str | None:
    """The text of these turns, or None if the template may depend on their contents."""
    blind, trim = environment.overlay(finalize=_written), environment.filters["trim"]
    blind.tests = environment.tests | {"string": lambda value: isinstance(value, str | _Opaque)}
    blind.filters = environment.filters | {
        "trim": lambda value, *more: (
            value
            if isinstance(value, _Opaque) and value._is_bare and not more
            else trim(value, *more)
        )
    }
    hidden = [{**turn, "content": _Opaque(turn["content"], is_bare=True)} for turn in turns]
    try:
        tree = blind.parse(source)
        if list(tree.find_all(_CAPTURING)) or any(n.recursive for n in tree.find_all(nodes.For)):
            return None
        return blind.from_string(tree).render(variables(hidden))
    except (_ContentInspected, Exception):
        return None
