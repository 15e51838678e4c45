"""The Jinja environment that templates run in: limited in what they reach and what they spend."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jinja2 import Template, nodes, pass_context
from jinja2.ext import Extension
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

from .limits import Budget

MUTATORS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "sort"}
    | {"setdefault", "update"}
)
_DICT_ATTRIBUTES = frozenset(dir(dict))
# They turn a missing value into the word None.
_TEXT_FILTERS = ("capitalize", "join", "lower", "replace", "string", "title", "trim", "upper")


class Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(
        self, filters: Mapping[str, Callable[..., Any]], extensions: Sequence[type[Extension]]
    ) -> None:
        super().__init__(extensions=extensions)
        self.budget = budget = Budget()
        # Set when a missing value becomes text.
        self.printed_null = False
        for name in _TEXT_FILTERS:
            self.filters[name] = self._noting_nulls(self.filters[name])
        self.globals["zip"] = zip
        del self.globals["lipsum"]  # Unseeded.
        self.filters = {
            name: budget.guard_filter(name, function)
            for name, function in {**self.filters, **filters}.items()
        }
        # `select("in", items)` searches once for each item, within one call of the filter.
        self.tests["in"] = budget.guard_filter("in", lambda item, items: item in items)
        # Taking the context keeps Jinja from running these once, when it compiles.
        self.filters["_keep"] = pass_context(lambda _, value: self.keep(value))
        self.filters["_loop"] = pass_context(lambda _, items: budget.loop(items))

    def keep(self, value: Any) -> Any:
        """Charges for a value that is printed or put together with others."""
        if value is None:
            self.printed_null = True
        return self.budget.keep(value)

    def _noting_nulls(self, function: Callable[..., Any]) -> Callable[..., Any]:
        at = 1 if hasattr(function, "jinja_pass_arg") else 0

        @functools.wraps(function)
        def noting(*arguments: Any, **named: Any) -> Any:
            if holds_null(arguments[at]):
                self.printed_null = True
            return function(*arguments, **named)

        return noting

    def compile_bounded(self, tree: nodes.Template) -> Template:
        tree = _ChargeBudget().visit(tree)
        return self.from_string(tree.set_environment(self))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `answers.text` is the commonest lookup, and Jinja reaches it through an exception.
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        self.budget.operate(operator, left, right)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # Jinja wraps `str.format`.
        name, owner = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        if name == "join" and arguments:
            arguments = (list(arguments[0]),)
            self.budget.before_call(name, arguments[0], [owner])
        else:
            # Jinja passes its own variables under names that start with an underscore.
            given = [*arguments, *(value for key, value in named.items() if key[0] != "_")]
            self.budget.before_call(str(name), owner, given)
            if name in MUTATORS:
                self.budget.keep(given)
        result = super().call(context, function, *arguments, **named)
        return (
            self.budget.loop(result) if isinstance(result, Iterator) else self.budget.keep(result)
        )


def holds_null(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(holds_null, value.values() if isinstance(value, dict) else value))
    return value is None


class _ChargeBudget(NodeTransformer):
    """Charges for loops, for what is printed, and for values that are put together."""

    def __init__(self) -> None:
        self._repeating = False

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        outer = self._repeating
        self._repeating |= isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block)
        super().generic_visit(node)
        self._repeating = outer
        if isinstance(node, nodes.For):
            node.iter = _through("_loop", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [
                _through("_keep", part) if outer or not _is_bounded(part) else part
                for part in node.nodes
            ]
        elif isinstance(node, nodes.Concat):
            node.nodes = [_through("_keep", part) for part in node.nodes]
        elif isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        ):
            return _through("_keep", node)
        return node


def _is_bounded(printed: nodes.Expr) -> bool:
    """The template's own text, or the result of a filter, which has been cut or charged."""
    return isinstance(printed, nodes.TemplateData | nodes.Filter)


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
