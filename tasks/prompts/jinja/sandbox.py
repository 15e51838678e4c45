"""The Jinja environment for templates, which limits what they can access and compute."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from jinja2 import nodes, pass_context
from jinja2.compiler import CodeGenerator, Frame
from jinja2.ext import Extension
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.tests import test_in
from jinja2.visitor import NodeTransformer

from ...system.jinja_globals import GUARDED_GLOBALS
from .limits import GROWING, Budget

MUTATORS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "sort"}
    | {"setdefault", "update"}
)
_DICT_ATTRIBUTES = frozenset(dir(dict))
_TEXT_METHODS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))
_JINJA_KEYWORDS = ("_loop_vars", "_block_vars")
_LEAVES = (nodes.TemplateData, nodes.Name, nodes.Const)
# The template's own text, and the result of a filter, which has been cut or charged.
_BOUNDED = (nodes.TemplateData, nodes.Filter)
_REPEATING = (nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block)


class _NotingLookups(CodeGenerator):
    """Finds what `jinja2.meta.find_undeclared_variables` does, without compiling twice."""

    environment: "Sandbox"

    def enter_frame(self, frame: Frame) -> None:
        super().enter_frame(frame)
        loads = frame.symbols.loads.values()
        self.environment.looked_up |= {str(name) for how, name in loads if how == "resolve"}


class Sandbox(SandboxedEnvironment):
    code_generator_class = _NotingLookups
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(
        self, filters: Mapping[str, Callable[..., Any]], extensions: Sequence[type[Extension]] = ()
    ) -> None:
        # Folding constants takes a fifth of the time to compile, and templates have few.
        super().__init__(extensions=extensions, optimized=False)
        self.budget = Budget()
        # The names that compiled code looks for in its context.
        self.looked_up: set[str] = set()
        self.globals |= {**GUARDED_GLOBALS, "zip": zip}
        del self.globals["lipsum"]  # Unseeded.
        self.filters |= filters
        # Taking the context keeps Jinja from running these once, when it compiles.
        self.filters |= {"_keep": self._keep, "_loop": self._loop}
        # `select("in", items)` searches once for each item, within one call of the filter.
        self.tests["in"] = self._guarded("in", test_in)

    def guard_filters(self, used: Collection[str]) -> None:
        """Makes those that a template uses count against the budget. `map` may call any."""
        for name, function in self.filters.items():
            if (name in used or "map" in used) and not name.startswith("_"):
                self.filters[name] = self._guarded(name, function)

    def compile_bounded(self, tree: nodes.Template) -> CodeType:
        return self.compile(_ChargeBudget().visit(tree).set_environment(self))

    def _guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        # Some filters are given Jinja's context or environment first.
        passed = getattr(function, "jinja_pass_arg", None)
        budget, at = self.budget, 1 if passed else 0

        def guarded(*given: Any, **named: Any) -> Any:
            budget.step()
            arguments = list(given)
            if name == "join":
                arguments[at] = list(given[at])
            elif name == "sum" and list in map(type, (*given[at + 1 :], *named.values())):
                arguments[at] = budget.loop(given[at])  # Adding up lists takes quadratic time.
            if name in GROWING:
                by_name = (named[key] for key in sorted(named, reverse=True))  # `old`, then `new`.
                budget.before_growing(name, arguments[at], [*given[at + 1 :], *by_name])
            return budget.keep(function(*arguments, **named))

        if passed:
            guarded.jinja_pass_arg = passed  # type: ignore[attr-defined]
        return guarded

    @pass_context
    def _keep(self, _: Context, value: Any) -> Any:
        """Charges for a value that is printed or put together with others."""
        return self.budget.keep(value)

    @pass_context
    def _loop(self, _: Context, items: Any) -> Iterator[Any]:
        return self.budget.loop(items)

    def printed(self, value: object) -> str:
        return str(self.budget.keep(value))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `answers.text` is the commonest lookup, and Jinja reaches it through an exception.
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        # Jinja allows these too, after checks that cost more than the call.
        if type(obj) is str and attribute in _TEXT_METHODS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        self.budget.before_operator(operator, left, right)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # Jinja wraps `str.format`.
        name, owner = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        self.budget.step()
        given = {key: value for key, value in named.items() if key not in _JINJA_KEYWORDS}
        if isinstance(owner, str) and name == "join" and arguments:
            arguments = (list(arguments[0]),)
            self.budget.before_growing(name, arguments[0], [owner])
        elif name in GROWING and isinstance(owner, str):
            self.budget.before_growing(name, owner, [*arguments, *given.values()])
        elif name in MUTATORS:
            self.budget.keep(arguments)
        if type(owner) is str and name in _TEXT_METHODS:
            return self.budget.keep(function(*arguments, **given))
        result = super().call(context, function, *arguments, **named)
        return (
            self.budget.loop(result) if isinstance(result, Iterator) else self.budget.keep(result)
        )


class _ChargeBudget(NodeTransformer):
    """Charges for loops, for what is printed, and for values that are put together."""

    def __init__(self) -> None:
        self._repeating = False

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, _LEAVES):
            return node
        outer = self._repeating
        self._repeating |= isinstance(node, _REPEATING)
        super().generic_visit(node)
        self._repeating = outer
        if isinstance(node, nodes.For):
            node.iter = _through("_loop", node.iter)
        elif isinstance(node, nodes.Output):
            node.nodes = [
                _through("_keep", part) if outer or not isinstance(part, _BOUNDED) else part
                for part in node.nodes
            ]
        elif isinstance(node, nodes.Concat):
            node.nodes = [_through("_keep", part) for part in node.nodes]
        elif isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        ):
            return _through("_keep", node)
        return node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
