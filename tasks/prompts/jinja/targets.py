"""Recognises a row without a label: its target prints a missing value, or is picked by one.

A row that may be one is rendered again, with stand-ins for what it lacks. A stand-in prints as
`HOLE`, which shows where it goes. It answers every comparison with no in one run and with yes in
another, which shows what it decides.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import Undefined, nodes
from jinja2.runtime import Context

from ..prompt import SEPARATOR
from .compiling import LOOK_UP_FILTER, PICK_FILTER, all_nodes
from .nulls import NULL, Null, NullSandbox

# A noncharacter, which Unicode keeps for a program's own use.
HOLE = "\ufdd0"
_ITEM_FILTERS = ("first", "last", "choice", "random", PICK_FILTER, LOOK_UP_FILTER)


def target_names(tree: nodes.Template) -> set[str]:
    """The variables that may reach the target: all but those that only the input prints."""
    in_input = set[int]()
    for part in (part for output in tree.find_all(nodes.Output) for part in output.nodes):
        if isinstance(part, nodes.TemplateData) and SEPARATOR in part.data:
            break
        in_input.update(map(id, all_nodes(part)))
    for block in tree.find_all((nodes.Macro, nodes.AssignBlock)):  # These print elsewhere.
        in_input.difference_update(map(id, all_nodes(block)))
    return {node.name for node in tree.find_all(nodes.Name) if id(node) not in in_input}


def has_blank(value: object) -> bool:
    """Whether there is a null or, as an empty cell is, a blank text, at any depth."""
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and any(map(has_blank, value))


class _StandIn(Null):
    agrees = is_true = False

    def __str__(self) -> str:
        return HOLE

    def __bool__(self) -> bool:
        return self.is_true

    def _answer(self, _: object) -> bool:
        return self.agrees

    __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _answer
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self.agrees or super().__eq__(other)


class _Absent(Undefined):
    __slots__ = ()

    def __str__(self) -> str:
        return HOLE


class StandInSandbox(NullSandbox):
    """Keeps a stand-in one through filters and methods, and makes one of any missing item."""

    agrees = False

    def __init__(self, filters: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(filters)
        self.undefined = _Absent
        for name in self.filters.keys() - {"default", "d"}:
            self.filters[name] = self._passing(self.filters[name], name in _ITEM_FILTERS)

    def stand_in(self, value: Any, is_flag: bool = False) -> Any:
        """`value`, unless it is missing. For a flag, `{% if name %}` is a comparison too."""
        if type(value) is not _StandIn and isinstance(value, str) and has_blank(value):
            agrees, value = self.agrees and value is NULL, _StandIn()
            value.agrees, value.is_true = agrees, agrees and is_flag
        return _Absent() if isinstance(value, Undefined) else value

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.stand_in(super().getattr(obj, attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self.stand_in(super().getitem(obj, argument))

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        result = super().call(context, function, *arguments, **named)
        if isinstance(owner := getattr(function, "__self__", None), _StandIn):
            return owner.agrees if result is False else owner if result == "" else result
        return result

    def _passing(self, function: Callable[..., Any], gives_item: bool) -> Callable[..., Any]:
        @functools.wraps(function)
        def passing(*given: Any, **named: Any) -> Any:
            result = function(*given, **named)
            if type(result) is str and not result:
                result = next((each for each in given if isinstance(each, _StandIn)), result)
            return self.stand_in(result) if gives_item else result

        return passing
