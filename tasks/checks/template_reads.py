"""Static analysis of a template: the variables that it reads, prints and compares."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import TypeVar

from jinja2 import nodes
from jinja2.defaults import DEFAULT_NAMESPACE

from ..prompts.jinja.compiling import all_nodes, field_path, parse, picks
from ..prompts.prompt import SEPARATOR, Prompt

# A number or a boolean, written as text.
SPELT_VALUE = re.compile(r"-?\d+(\.\d+)?|true|false", re.IGNORECASE)
_DRAWS = ("choice", "random")
# Filters after which a number still prints as its digits.
_TEXT_FILTERS = ("string", "trim", "lower", "upper", "title", "capitalize", "replace", "default")
_PROVIDED = {"loop", "caller", "varargs", "kwargs", "zip", *DEFAULT_NAMESPACE} - {"lipsum"}
_Node = TypeVar("_Node", bound=nodes.Node)


@functools.lru_cache(maxsize=4096)
def reads_of(prompt: Prompt) -> "TemplateReads":
    """The prompt's template must compile."""
    return TemplateReads(prompt)


class TemplateReads:
    def __init__(self, prompt: Prompt) -> None:
        self.main = parse(prompt.template.jinja)
        if prompt.template.options:  # The list is made of the choices, and is not that column.
            self.main = parse.__wrapped__(prompt.template.jinja)
            for node in self.main.find_all(nodes.Name):
                node.name = "answer_choices" if node.name == "options" else node.name
        self.choices = parse(prompt.template.answer_choices or "")
        self.tree = nodes.Template([*self.main.body, *self.choices.body])
        self._nodes = all_nodes(self.tree)
        variables = self.all(nodes.Name)
        self.names = frozenset(node.name for node in variables)
        # The names that do not stand for columns.
        self.own = _PROVIDED | {node.name for node in variables if node.ctx != "load"}
        self.own |= {node.name for node in self.all(nodes.Macro)}
        if prompt.has_choices:
            self.own.add("answer_choices")

    def all(self, kind: type[_Node]) -> list[_Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    @cached_property
    def printed(self) -> frozenset[str]:
        """The variables whose values are printed as they are."""
        outputs = (node for output in self.all(nodes.Output) for node in output.nodes)
        return frozenset(name for node in outputs for name in _as_text(node)) - self.own

    @cached_property
    def truth_tested(self) -> list[nodes.Node]:
        """The variables and fields that are asked whether they have a value."""
        tests = [each.test for each in self.all(nodes.If)]
        tests += (each.test for each in self.all(nodes.CondExpr))
        tests += (each.left for each in self.all(nodes.Or))
        return [node for test in tests for node in _truth_tested(test)]

    @cached_property
    def tested(self) -> set[str]:
        """The variables that the template expects to lack a value."""
        tests = [each.node for each in self.all(nodes.Test)]
        defaults = [each.node for each in self.all(nodes.Filter) if each.name in ("default", "d")]
        asked = (*self.truth_tested, *tests, *defaults)
        return {node.name for node in asked if isinstance(node, nodes.Name)}

    @cached_property
    def indices(self) -> list[nodes.Node]:
        """Each expression that picks a choice, as `label - 1` in `answer_choices[label - 1]`."""
        return [node.arg for node in picks(self.main)]

    @cached_property
    def compared_with_text(self) -> dict[str, str]:
        """Each variable with the first text that it is compared with or looked up among."""
        pairs = reversed(list(_compared(self.tree)))
        return {name: text for name, text in pairs if name not in self.own}

    @cached_property
    def in_input(self) -> set[str]:
        """The variables that are read before |||."""
        before = takewhile(
            lambda node: not (isinstance(node, nodes.TemplateData) and SEPARATOR in node.data),
            self.main.find_all((nodes.TemplateData, nodes.Name)),
        )
        return {node.name for node in before if isinstance(node, nodes.Name)} - self.own

    @cached_property
    def draws(self) -> list[nodes.Filter]:
        return [node for node in self.all(nodes.Filter) if node.name in _DRAWS]

    @cached_property
    def wording(self) -> str:
        """The template's own words, and those of its answer choices."""
        return _words(self._nodes)

    @cached_property
    def literals(self) -> set[str]:
        """Each piece of its own words, such as a target that an `{% if %}` picks."""
        return {_words([node]).strip() for node in self._nodes} - {""}

    @cached_property
    def shown_wording(self) -> str:
        """Without the texts that are only compared with the row, as in `["a"].index(label)`."""
        compared = {id(node) for _, texts in _lookups(self.main) for node in texts}
        return _words(node for node in self.main.find_all(nodes.Node) if id(node) not in compared)


def _truth_tested(test: nodes.Node) -> list[nodes.Node]:
    """`hint` in `hint`, `not hint` or `hint and x`. In `label == 1` it is more than that."""
    if isinstance(test, nodes.Not | nodes.And | nodes.Or):
        return [node for child in test.iter_child_nodes() for node in _truth_tested(child)]
    return all_nodes(test) if field_path(test) else []


def _as_text(node: nodes.Node | None) -> Iterator[str]:
    """The variables whose values show in the text of an expression."""
    match node:
        case nodes.Name(name=name):
            yield name
        case nodes.Filter(name=name, node=inner) if name in _TEXT_FILTERS:
            yield from _as_text(inner)
        case nodes.CondExpr(expr1=first, expr2=second):
            yield from (*_as_text(first), *_as_text(second))
        case nodes.Concat(nodes=parts):
            yield from (name for part in parts for name in _as_text(part))


def _words(parts: Iterable[nodes.Node]) -> str:
    return " ".join(
        node.data if isinstance(node, nodes.TemplateData) else str(node.value)
        for node in parts
        if isinstance(node, nodes.TemplateData | nodes.Const)
    )


def _lookups(tree: nodes.Template) -> Iterator[tuple[nodes.Node, Sequence[nodes.Node]]]:
    """Each expression with those that it is compared with or looked up among."""
    pairs: list[tuple[nodes.Node, nodes.Node]] = []
    for node in tree.find_all((nodes.Compare, nodes.Test, nodes.Getitem, nodes.Call)):
        match node:
            case nodes.Compare(expr=left, ops=[nodes.Operand(expr=right), *_]):
                pairs += [(left, right), (right, left)]
            case (
                nodes.Test(node=left, args=[right])
                | nodes.Getitem(node=nodes.Dict() as right, arg=left)
                | nodes.Call(
                    node=nodes.Getattr(node=nodes.List() as right, attr="index"), args=[left]
                )
            ):
                pairs.append((left, right))
    for variable, other in pairs:
        items: Sequence[nodes.Node] = [other]
        if isinstance(other, nodes.List | nodes.Tuple):
            items = other.items
        elif isinstance(other, nodes.Dict):
            items = [pair.key for pair in other.items]
        yield variable, items


def _compared(tree: nodes.Template) -> Iterator[tuple[str, str]]:
    lookups = [(x, [getattr(item, "value", None) for item in items]) for x, items in _lookups(tree)]
    # `label == "1" or label == 1` suits either type.
    others = {str(x) for _, values in lookups for x in values if isinstance(x, int | float)}
    for variable, values in lookups:
        # `label | string == "1"` can be true, and so can `label in (1, "yes")`.
        if values and all(isinstance(text, str) and text not in others for text in values):
            is_spelt = any(map(SPELT_VALUE.fullmatch, map(str, values)))
            names = _as_text(variable) if isinstance(variable, nodes.Name) or not is_spelt else ()
            yield from ((name, str(values[0])) for name in names)
