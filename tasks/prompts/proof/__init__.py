"""Proves that a template keeps rows, without rendering them.

A row is kept if the output has one separator, with visible text before it and a target after it,
or if the template fails on a row that has a label. The other rows are "suspects".
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from jinja2 import nodes

from ..jinja.compiling import parse
from ..jinja.labels import ChoicePicker
from ..prompt import NO_LABEL, SEPARATOR
from ..rows import match_columns
from ..template_reader import TemplateReader
from .column_tests import ColumnTests, Field, Mask, is_ordinary
from .pipes import (
    Mixing,
    assigned_names,
    choices_make_pipes,
    has_loose_pipes,
    mixing_of,
    printed_expressions,
)

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
}
_CASE_FILTERS = ("lower", "upper", "capitalize", "title", "trim", "string")
# What they print starts with an item of the list.
_ITEM_FILTERS = ("first", "last", "choice", "random", "join")


class _Output(NamedTuple):
    """For each row, what is certain about the output so far.

    If it is unknown whether the separator was written, both separator masks are false.
    """

    before_separator: Mask = np.True_
    after_separator: Mask = np.False_
    has_input: Mask = np.False_
    has_target: Mask = np.False_


class KeepProof:
    def __init__(self, reader: TemplateReader, schema: pa.Schema) -> None:
        prompt, self._unlabelled = reader.prompt, reader.unlabelled
        self._target, self._labels = reader.target, reader.labels
        self._needs_target = not reader.keeps_unlabelled
        self._fixed_choices = list(prompt.fixed_choices or ())
        self._tree = tree = parse(reader.jinja)
        self._columns = match_columns(reader.names, schema.names)
        self._assigned = assigned_names(tree)
        self._not_columns = self._assigned | {"answer_choices"}
        mixing = mixing_of(tree)
        self._applies = (
            mixing is not Mixing.ANYTHING
            and not has_loose_pipes(tree)
            and all(is_ordinary(schema.field(name).type) for name in self._columns.values())
        )
        # The columns in which a pipe may add a separator, and whether only at a text's edge.
        self._risks: set[tuple[str, bool]] = set()
        any_pipe_is_a_risk = False
        for printed, is_fenced in printed_expressions(tree):
            if field := self._field(printed):
                self._risks |= set() if is_fenced else {(field[0], True)}
            elif not isinstance(printed, nodes.Const):
                any_pipe_is_a_risk |= mixing is Mixing.JOINS or not is_fenced
        if any_pipe_is_a_risk:
            self._risks = {(column, False) for column in self._columns.values()}
            if (choices := prompt.template.answer_choices) and choices_make_pipes(parse(choices)):
                self._applies = False

    def suspects(self, tests: ColumnTests) -> Mask:
        if not self._applies:
            return np.True_
        output = self._follow(
            self._tree.body, _Output(has_target=np.bool_(not self._needs_target)), tests
        )
        kept = output.after_separator & output.has_input & output.has_target
        if self._target.names:
            read = (self._columns[name] for name in self._target.names & self._columns.keys())
            kept = kept & functools.reduce(operator.or_, map(tests.surely_present, read), np.False_)
        for column, at_edge in self._risks:
            kept = kept & ~tests.may_hold_pipe(column, at_edge=at_edge)
        for name, mark in self._unlabelled:
            if name in self._columns:
                is_mark = functools.partial(operator.eq, mark)
                kept = kept & tests.decide((self._columns[name],), is_mark)[1]
        return ~kept

    def _follow(self, body: Sequence[nodes.Node], output: _Output, tests: ColumnTests) -> _Output:
        for node in body:
            if isinstance(node, nodes.Output):
                output = self._print(node.nodes, output, tests)
            elif not _has_separator(node) and not _lacks_text(output):
                continue
            elif isinstance(node, nodes.If):
                output = self._branch([node, *node.elif_], node.else_, output, tests)
            elif _has_separator(node):
                output = _Output(np.False_)
        return output

    def _branch(
        self, cases: list[nodes.If], otherwise: list[nodes.Node], start: _Output, tests: ColumnTests
    ) -> _Output:
        if not cases:
            return self._follow(otherwise, start, tests)
        true, false = self._decide(cases[0].test, tests)
        taken = self._follow(cases[0].body, start, tests)
        passed = self._branch(cases[1:], otherwise, start, tests)
        return _Output(*((a | false) & (b | true) for a, b in zip(taken, passed, strict=True)))

    def _print(self, parts: list[nodes.Expr], output: _Output, tests: ColumnTests) -> _Output:
        before, after, has_input, has_target = output
        for previous, part in zip([None, *parts], parts, strict=False):
            if isinstance(part, nodes.TemplateData | nodes.Const):
                text = part.data if isinstance(part, nodes.TemplateData) else str(part.value)
                head, *rest = text.split(SEPARATOR)
                if head.strip():
                    has_input = has_input | before
                for _ in rest:
                    before, after = np.False_, before
                if self._is_target(rest[-1] if rest else head):
                    has_target = has_target | after
            elif (after & ~has_target).any():
                text = previous.data if isinstance(previous, nodes.TemplateData) else ""
                is_first = text.rstrip().endswith(SEPARATOR)
                has_target = has_target | (after & self._prints_target(part, is_first, tests))
        # Literal text was checked first since it is cheaper. It usually settles `has_input`.
        for part in parts:
            if isinstance(part, nodes.TemplateData) and SEPARATOR in part.data:
                break
            if (field := self._field(part)) and (output.before_separator & ~has_input).any():
                has_input = has_input | (output.before_separator & tests.surely_visible(field))
        return _Output(before, after, has_input, has_target)

    def _is_target(self, text: str) -> bool:
        """Whether a target that holds this text of the template's own is surely a real one."""
        return not self._target.bare_text and text.strip() not in NO_LABEL

    def _prints_target(
        self, printed: nodes.Node | None, is_first: bool, tests: ColumnTests
    ) -> Mask:
        """The rows on which a target that holds `printed`, or starts with it, is a real one."""
        if field := self._field(printed):
            if is_first:
                return tests.surely_differs(field, NO_LABEL[0])
            return tests.surely_visible(field, beyond=NO_LABEL)
        match printed:
            case nodes.Getitem(node=nodes.Name(name="answer_choices"), arg=label):
                return self._picks_target(label, is_first, tests)
            case _ if not is_first:
                return np.False_
            case nodes.Filter(name=name, args=[], kwargs=[], dyn_args=None) if (
                name in _CASE_FILTERS
            ):
                return self._prints_target(printed.node, True, tests)
            case nodes.Filter(name=name, node=items, args=[] | [_], kwargs=[]) if (
                name in _ITEM_FILTERS
            ):
                length = 1
            case nodes.Getitem(node=items, arg=nodes.Const(value=int(index))):
                length = index + 1
            case _:
                return np.False_
        field = self._field(items)
        return tests.items_surely_differ(field, NO_LABEL[0], length) if field else np.False_

    def _picks_target(self, label: nodes.Node, is_first: bool, tests: ColumnTests) -> Mask:
        """For `answer_choices[label]`, and `answer_choices[label - 1]`."""
        choices, picker = self._fixed_choices, ChoicePicker(self._labels)
        pick: Callable[[Any], object]
        match label:
            case nodes.Name():
                pick = functools.partial(picker.pick, choices)
            case nodes.Sub(left=label, right=nodes.Const(value=int(first))):
                pick = lambda value: dict(enumerate(choices, first)).get(operator.index(value), "")  # noqa: E731
            case _:
                return np.False_
        if not (field := self._field(label)) or "answer_choices" in self._assigned:
            return np.False_
        if is_first:
            return tests.decide(field, lambda value: str(pick(value))[:1] not in NO_LABEL[0])[0]
        return tests.decide(field, lambda value: str(pick(value)) not in NO_LABEL)[0]

    def _decide(self, test: nodes.Node, tests: ColumnTests) -> tuple[Mask, Mask]:
        """Where a condition is surely true, and where it is surely false."""
        holds: Callable[[Any], object] = bool
        match test:
            case nodes.Not(node=inner):
                true, false = self._decide(inner, tests)
                return false, true
            case nodes.And(left=left, right=right) | nodes.Or(left=left, right=right):
                a, b = self._decide(left, tests), self._decide(right, tests)
                if isinstance(test, nodes.And):
                    return a[0] & b[0], a[1] | b[1]
                return a[0] | b[0], a[1] & b[1]
            case nodes.Compare(ops=[nodes.Operand(op=name, expr=other)]) if name in _COMPARISONS:
                if (value := _constant(other)) is None:
                    return np.False_, np.False_
                test, holds = test.expr, lambda cell: _COMPARISONS[name](cell, value)
        if isinstance(test, nodes.Filter) and test.name == "length":
            if field := self._field(test.node):
                return tests.decide_by_length(field, holds)
        elif field := self._field(test):
            return tests.decide(field, holds)
        return np.False_, np.False_

    def _field(self, node: nodes.Node | None) -> Field | None:
        match node:
            case nodes.Name(name=name) if name in self._columns and name not in self._not_columns:
                return (self._columns[name],)
            case (
                nodes.Getattr(node=owner, attr=key)
                | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key)))
            ) if not hasattr(dict, key) and (field := self._field(owner)):
                return (*field, key)
        return None


def _lacks_text(output: _Output) -> bool:
    lacks_input = output.before_separator & ~output.has_input
    return bool((lacks_input | (output.after_separator & ~output.has_target)).any())


def _has_separator(node: nodes.Node) -> bool:
    return any(SEPARATOR in text.data for text in node.find_all(nodes.TemplateData))


def _constant(node: nodes.Expr) -> Any:
    match node:
        case nodes.Const(value=value):
            return value
        case nodes.Neg(node=nodes.Const(value=int(value))):
            return -value
    return None
