"""Compiles Jinja text, and records facts from its syntax tree."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.visitor import NodeTransformer

from ..prompt import SEPARATOR
from .filters import RowDraws, template_filters
from .labels import ChoicePicker
from .sandbox import MUTATORS, Sandbox

CLIP_FILTER = "_clip"
PICK_FILTER = "_pick"
LOOK_UP_FILTER = "_look_up"
_CHOICES = nodes.Name("answer_choices", "load")
_PARSER = jinja2.Environment()
_Node = TypeVar("_Node", bound=nodes.Node)


class UnusableText(Exception):
    """Its message completes a sentence that starts with the template's file, line and name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class _ClipEveryOutput(Extension):
    """Appends the clip filter to each `{{ ... }}`. In `{{ a + b }}` it applies only to `b`."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "variable_end":
                yield Token(token.lineno, "pipe", "|")
                yield Token(token.lineno, "name", CLIP_FILTER)
            yield token


def all_nodes(tree: nodes.Node) -> list[nodes.Node]:
    """Several times faster than `find_all`."""
    found = [tree]
    for node in found:
        found += node.iter_child_nodes()
    return found


def field_path(node: nodes.Node | None) -> tuple[str, ...]:
    """The names in `a`, `a.b` or `a["b"].c`. There are none for anything else."""
    match node:
        case nodes.Name(name=name):
            return (name,)
        case (
            nodes.Getattr(node=inner, attr=key)
            | nodes.Getitem(node=inner, arg=nodes.Const(value=str(key)))
        ):
            return (*path, key) if (path := field_path(inner)) else ()
    return ()


def assigned_names(tree: nodes.Template) -> frozenset[str]:
    """The variables that the template sets, and those that Jinja sets itself."""
    names = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    return frozenset(names | {"loop", "self"})


def branches_of(node: nodes.If) -> list[list[nodes.Node]]:
    """The last is that of `else`, which may be empty."""
    return [node.body, *(case.body for case in node.elif_), node.else_]


def _label_column(item: nodes.Getitem) -> str | None:
    """The name in `answer_choices[name]`."""
    return item.arg.name if item.node == _CHOICES and isinstance(item.arg, nodes.Name) else None


def picks(tree: nodes.Template) -> list[nodes.Getitem]:
    """Where a label picks a choice: of `answer_choices`, or in the target, of any list or table."""
    found, in_target, own = [], False, assigned_names(tree)
    for node in tree.find_all((nodes.TemplateData, nodes.Getitem)):
        if isinstance(node, nodes.TemplateData):
            in_target |= SEPARATOR in node.data
        elif isinstance(node, nodes.Getitem) and not isinstance(node.arg, nodes.Slice):
            names = _names_in(node.arg)
            # A position that the template works out, as in `turns[loop.index0 - 1]`, is no label.
            is_label = in_target and names.isdisjoint(own | _names_in(node.node))
            found += [node] if names and (is_label or node.node == _CHOICES) else []
    return found


def _names_in(tree: nodes.Node) -> set[str]:
    return {node.name for node in _of_kind(all_nodes(tree), nodes.Name)}


class _PickByLabel(NodeTransformer):
    """Lets the label in `answer_choices[label]` be a name, or a number saved as text."""

    def __init__(self, tree: nodes.Template) -> None:
        self._picks = set(map(id, picks(tree)))

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if id(node) not in self._picks:
            return node
        name = PICK_FILTER if _label_column(node) else LOOK_UP_FILTER
        return nodes.Filter(node.node, name, [node.arg], [], None, None, lineno=node.lineno)


class Compiled:
    """A compiled text. It has no state, so all splits, tasks and threads share it."""

    def __init__(self, text: str, clips: bool, fences: bool) -> None:
        sandbox = Sandbox(template_filters(RowDraws([])), [_ClipEveryOutput] if clips else [])
        sandbox.filters[CLIP_FILTER] = _not_constant
        sandbox.filters[PICK_FILTER] = ChoicePicker().pick
        sandbox.filters[LOOK_UP_FILTER] = ChoicePicker().look_up
        tree = sandbox.parse(text)
        every = all_nodes(tree)
        _check_literals(every)
        if fences:
            _fence_separators(every)
        self.mutates = _may_mutate(every)
        self.names = frozenset(node.name for node in _of_kind(every, nodes.Name))
        self.filters = frozenset(node.name for node in _of_kind(every, nodes.Filter))
        tests = (node for node in _of_kind(every, nodes.Test) if node.name.endswith("defined"))
        # The variables that it expects to be absent from some rows.
        self.optional_names = {name for test in tests for name in field_path(test.node)[:1]}
        # The variables that pick a choice.
        self.class_columns = frozenset(
            filter(None, map(_label_column, _of_kind(every, nodes.Getitem)))
        )
        # Lines where the clip filter turns an operand into text, as it does the 1 in `{{ n + 1 }}`.
        self.bare_arithmetic_lines = frozenset(
            node.lineno
            for node in _of_kind(every, nodes.BinExpr)
            if isinstance(node.right, nodes.Filter) and node.right.name == CLIP_FILTER
        )
        if _of_kind(every, nodes.Getitem):
            tree = _PickByLabel(tree).visit(tree)
        sandbox.guard_filters(self.filters)
        self.code = sandbox.compile_bounded(tree)
        # The variables that the text reads and does not set.
        self.free_names = frozenset(sandbox.looked_up - sandbox.globals.keys())


@functools.lru_cache(maxsize=256)
def parse(text: str) -> nodes.Template:
    """The tree as it is written. Callers must not change it."""
    with _explaining():
        return _PARSER.parse(text)


@functools.lru_cache(maxsize=4096)
def compile_text(text: str, clips: bool, fences: bool = False) -> Compiled:
    with _explaining():
        return Compiled(text, clips, fences)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        problem = f"is not valid Jinja: {str(error.message).rstrip('.')}. Correct the template."
        raise UnusableText(error.lineno, problem) from None
    except ValueError:
        raise UnusableText(1, "has a number that is too long. Put it in quotes.") from None
    except (RecursionError, SyntaxError, MemoryError):
        raise UnusableText(1, "is nested too deeply. Simplify it.") from None


def _of_kind(every: list[nodes.Node], kind: type[_Node]) -> list[_Node]:
    return [node for node in every if isinstance(node, kind)]


def _not_constant(_: object) -> NoReturn:
    """Keeps Jinja from running a filter when it compiles."""
    raise nodes.Impossible


def _check_literals(every: list[nodes.Node]) -> None:
    for node in _of_kind(every, nodes.Const):
        if isinstance(node.value, str) and re.search("[\ud800-\udfff]", node.value):
            raise UnusableText(
                node.lineno,
                "has a \\u escape that is half of a character. Write the character itself, or one "
                "\\U escape.",
            )


def _fence_separators(every: list[nodes.Node]) -> None:
    """Puts a space before each, or a value such as `|x|` would lose its end to the separator."""
    for node in every:
        if isinstance(node, nodes.TemplateData) and node.data.startswith(SEPARATOR):
            node.data = f" {node.data}"
        elif isinstance(node, nodes.Const) and str(node.value).startswith(SEPARATOR):
            node.value = f" {node.value}"


def _may_mutate(every: list[nodes.Node]) -> bool:
    """Whether the template may change a list or dict in the row, which other templates share."""
    attributes = {node.attr for node in _of_kind(every, nodes.Getattr)}
    assigned = {node.name for node in _of_kind(every, nodes.Name) if node.ctx != "load"}
    computed_call = any(
        node.name in assigned
        if isinstance(node, nodes.Name)
        else not isinstance(node, nodes.Getattr)
        for node in (call.node for call in _of_kind(every, nodes.Call))
    )
    return computed_call or bool(attributes & MUTATORS)
