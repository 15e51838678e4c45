"""Stand-ins for the data of a conversation, and a watch on what a chat template does with them.

A template that only copies a slot writes the same text around any value. One that searches a slot,
as for `</think>`, does so for any value that lacks what it searched for. Any other use of a slot
raises `SlotInspected`.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from .chat_template import Sandbox

MARK = "Zqs"
# A slot as it is, escaped as in a JSON string, or an `ObjectSlot` as JSON. The number is a group.
SLOT = re.compile(rf'{MARK}(\d+)"\\éz|{MARK}(\d+)\\"\\\\éz|{{"{MARK}(\d+)éz": 0, "A": 0}}')
# What gives the same result for every slot, or leaves a trace in the text if it does not.
_BLIND = frozenset(
    {"string", "mapping", "iterable", "sequence", "number", "boolean", "none", "true", "false"}
    | {"defined", "undefined", "sameas", "default", "d", "safe", "tojson"}
)
_STRIPS = frozenset({"trim", "strip", "lstrip", "rstrip"})
_SEARCHES = frozenset({"in", "eq", "ne", "startswith", "endswith", "split", "rsplit", "replace"})


class SlotInspected(BaseException):
    """Not an `Exception`, since some of Jinja's tests and filters swallow those."""


def text_slot(number: int) -> str:
    """It stands for a text with no whitespace at its ends. Any kind of escaping changes it."""
    return f'{MARK}{number}"\\éz'


class ObjectSlot(dict[str, int]):
    """It stands for a JSON object that is not empty. Sorting or indenting changes its JSON."""

    def __init__(self, number: int) -> None:
        super().__init__({f"{MARK}{number}éz": 0, "A": 0})

    def _look(self, *_: Any) -> NoReturn:
        raise SlotInspected

    __getitem__ = __contains__ = __iter__ = _look


class WatchingSandbox(Sandbox):
    def __init__(self) -> None:
        super().__init__()
        # All that templates have searched slots for.
        self.sought: set[str] = set()
        self.filters["opened"] = lambda value: value
        for table in (self.filters, self.tests):
            table.update({name: self._watched(name, work) for name, work in table.items()})
        self.filters["is_filled"] = lambda value: int(len(value) > 0)

    def _parse(self, source: str, name: str | None, filename: str | None) -> nodes.Template:
        tree: nodes.Template = _OperatorsAsTests().visit(super()._parse(source, name, filename))
        tree.set_lineno(1).set_environment(self)
        return tree

    def call(self, context: Context, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(subject := getattr(work, "__self__", None), str | ObjectSlot):
            self._watch(work.__name__, (subject, *args))
        return super().call(context, work, *args, **kwargs)

    def _watched(self, name: str, work: Any) -> Callable[..., Any]:
        @functools.wraps(work)
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._watch(name, args)
            return work(*args, **kwargs)

        return watched

    def _watch(self, name: str, operands: Iterable[Any]) -> None:
        slots = [each for each in operands if _has_slot(each)]
        if not slots or name in _BLIND:
            return
        listed = (each if isinstance(each, list | tuple) else [each] for each in operands)
        texts = [text for each in listed for text in each if isinstance(text, str)]
        if len(slots) > 1 or isinstance(slots[0], ObjectSlot):
            raise SlotInspected
        texts.remove(slots[0])
        if name in _SEARCHES and not any(map(_has_slot, texts)):
            self.sought.update(filter(None, texts))
        elif name not in _STRIPS or "".join(texts).strip():
            raise SlotInspected


def _has_slot(value: Any) -> bool:
    return MARK in value if isinstance(value, str) else isinstance(value, ObjectSlot)


class _OperatorsAsTests(NodeTransformer):
    """Jinja compiles operators to Python's own, which cannot be watched."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        left, (operand, *more) = node.expr, node.ops
        is_length = isinstance(left, nodes.Filter) and left.name == "length"
        if is_length and operand.expr == nodes.Const(0):
            left.name = "is_filled"  # type: ignore[attr-defined]
        if more or operand.op not in ("eq", "ne", "in", "notin"):
            node.expr = _opened(left)
            return node
        test = nodes.Test(left, operand.op.removeprefix("not"), [operand.expr], [], None, None)
        return nodes.Not(test) if operand.op == "notin" else test

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        node.node = _opened(node.node)
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _opened(node.iter)
        return node


def _opened(value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, "opened", [], [], None, None)
