"""Jinja text, compiled once and then run for many rows."""

import copy
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import GeneratorType
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.filters import do_truncate
from jinja2.lexer import Token, TokenStream
from jinja2.visitor import NodeTransformer

from ..errors import TemplateError
from .filters import highlight, most_frequent
from .labels import ChoicePicker
from .sandbox import MUTATORS, Sandbox, holds_null
from .sentences import sentences

_FILTERS: dict[str, Callable[..., Any]] = {
    "most_frequent": most_frequent,
    "highlight": highlight,
    "sentences": sentences,
}
_CLIP_FILTER = "_clip"
_PICK_FILTER = "_pick"
_Node = TypeVar("_Node", bound=nodes.Node)


@dataclass(frozen=True)
class Cut:
    """The characters of a field before and after the cut at `field_limit`."""

    length: int
    kept: int

    def is_severe(self, limit: int) -> bool:
        """The cut falls at the last space, which in Chinese, say, may be near the start."""
        return 2 * self.kept < limit


class _ClipEveryOutput(Extension):
    """Ends each `{{ ... }}` with the clip filter, which so binds to the last operand."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type == "variable_end":
                yield Token(token.lineno, "pipe", "|")
                yield Token(token.lineno, "name", _CLIP_FILTER)
            yield token


def all_nodes(tree: nodes.Node) -> list[nodes.Node]:
    """Several times faster than `find_all`."""
    found = [tree]
    for node in found:
        found += node.iter_child_nodes()
    return found


def _label_column(item: nodes.Getitem) -> str | None:
    """The name in `answer_choices[name]`."""
    picks = item.node == nodes.Name("answer_choices", "load")
    return item.arg.name if picks and isinstance(item.arg, nodes.Name) else None


class _PickByLabel(NodeTransformer):
    """Lets the label in `answer_choices[label]` be a name, or a number saved as text."""

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if not _label_column(node):
            return self.generic_visit(node)
        return nodes.Filter(node.node, _PICK_FILTER, [node.arg], [], None, None, lineno=node.lineno)


class Program:
    """One piece of Jinja. It keeps state between rows, so each thread needs its own.

    With a `field_limit`, even 0, the last operand of each `{{ ... }}` becomes text.
    """

    def __init__(
        self,
        text: str,
        *,
        describe_line: Callable[[int], str],
        filters: Mapping[str, Callable[..., Any]],
        field_limit: int | None = None,
        picker: ChoicePicker | None = None,
    ) -> None:
        self.describe_line = describe_line
        # Of the fields that the last run cut, the one that kept least.
        self.cut: Cut | None = None
        self._field_limit = field_limit or 0
        extensions = [] if field_limit is None else [_ClipEveryOutput]
        self._sandbox = sandbox = Sandbox({**filters, **_FILTERS}, extensions)
        sandbox.filters |= {_CLIP_FILTER: self._clip, _PICK_FILTER: (picker or ChoicePicker()).pick}
        try:
            tree = sandbox.parse(text)
            self._nodes = all_nodes(tree)
            self._check_literals()
            self._mutates = self._may_mutate()
            self.class_columns = self._columns_that_pick_a_choice()
            self.bare_arithmetic_lines = self._lines_that_compute_with_text()
            self.names = frozenset(node.name for node in self._all(nodes.Name))
            if self.class_columns:
                tree = _PickByLabel().visit(tree)
            self._template = sandbox.compile_bounded(tree)
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(
                f"{describe_line(error.lineno)} is not valid Jinja: {error.message} "
                "Correct the template."
            ) from None
        except ValueError:
            raise TemplateError(
                f"{describe_line(1)} has a number that is too long. Put it in quotes."
            ) from None
        except (RecursionError, SyntaxError, MemoryError):
            raise TemplateError(f"{describe_line(1)} is nested too deeply. Simplify it.") from None
        # The variables that the text reads and does not set.
        self.free_names = frozenset(sandbox.looked_up - sandbox.globals.keys())
        self._globals = {name: sandbox.globals[name] for name in self.names & set(sandbox.globals)}
        self._context = self._template.new_context({}, shared=True)

    def run(self, row: dict[str, Any], choices: list[str] | None = None) -> str:
        if self._mutates:
            row, choices = copy.deepcopy((row, choices))
        # Making a context costs more than running a typical template, so one serves every row.
        context = self._context
        self._sandbox.budget.reset()
        self._sandbox.printed_null, self.cut = False, None
        context.parent = {**self._globals, **row} if self._globals else row
        context.vars = {} if choices is None else {"answer_choices": choices}
        return "".join(self._template.root_render_func(context))

    @property
    def printed_null(self) -> bool:
        """Whether the last run made text of a missing value."""
        return self._sandbox.printed_null

    def failed_line(self, error: Exception) -> int | None:
        """The line at which `run` raised `error`, or None if this program did not."""
        lines = [
            self._template.get_corresponding_lineno(line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__jinja_template__") is self._template
        ]
        return lines[-1] if lines else None

    def _all(self, kind: type[_Node]) -> list[_Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    def _check_literals(self) -> None:
        for node in self._all(nodes.Const):
            if isinstance(node.value, str) and re.search("[\ud800-\udfff]", node.value):
                raise TemplateError(
                    f"{self.describe_line(node.lineno)} has a \\u escape that is half of a "
                    "character. Write the character itself, or one \\U escape."
                )

    def _lines_that_compute_with_text(self) -> frozenset[int]:
        """Where the clip filter makes text of an operand, as in `{{ n + 1 }}`."""
        return frozenset(
            node.lineno
            for node in self._all(nodes.BinExpr)
            if isinstance(node.right, nodes.Filter) and node.right.name == _CLIP_FILTER
        )

    def _clip(self, value: object) -> str:
        text = value if isinstance(value, str) else self._as_text(value)
        if len(text) <= self._field_limit:
            return text
        if not self._field_limit:
            self._sandbox.budget.charge(len(text))
            return text
        clipped = do_truncate(self._sandbox, text, self._field_limit)
        kept = len(clipped) - len("...")
        if clipped != text and (self.cut is None or kept < self.cut.kept):
            self.cut = Cut(len(text), kept)
        return clipped

    def _as_text(self, value: object) -> str:
        if isinstance(value, GeneratorType):
            # It would print its address in memory, which differs from run to run.
            raise TypeError("a filter such as map or select needs | join or | list after it")
        text = str(self._sandbox.budget.keep(value))
        if "None" in text and holds_null(value):
            self._sandbox.printed_null = True
        return text

    def _may_mutate(self) -> bool:
        """Whether it may change a list or dict, which other templates must not see."""
        attributes = {node.attr for node in self._all(nodes.Getattr)}
        assigned = {node.name for node in self._all(nodes.Name) if node.ctx != "load"}
        computed_call = any(
            node.name in assigned
            if isinstance(node, nodes.Name)
            else not isinstance(node, nodes.Getattr)
            for node in (call.node for call in self._all(nodes.Call))
        )
        return computed_call or bool(attributes & MUTATORS)

    def _columns_that_pick_a_choice(self) -> frozenset[str]:
        return frozenset(filter(None, map(_label_column, self._all(nodes.Getitem))))
