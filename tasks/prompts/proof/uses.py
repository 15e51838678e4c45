"""What about a row decides whether a template's output has one separator, an input and a target."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from jinja2 import nodes

from ..jinja.compiling import assigned_names, branches_of, field_path
from ..prompt import SEPARATOR

# What matters about a field. "text" is whether it is true, and prints as real text. "items" is that
# for each item of a list, and their number. The last three only rule rows out: those that are null,
# or have a `|` at a text's edge or anywhere.
Aspect = Literal["value", "text", "length", "items", "presence", "edge pipes", "pipes"]

_CASE_FILTERS = ("lower", "upper", "capitalize", "title", "trim", "string")
_ITEM_FILTERS = ("first", "last", "choice", "random", "join")
_DRAWS = ("choice", "random")


class Use(NamedTuple):
    # A variable's name, then the keys that lead into it, as in `answers.text`.
    path: tuple[str, ...]
    aspect: Aspect


_UNKNOWN = Use(("",), "value")


def deciding_uses(
    tree: nodes.Template, variables: frozenset[str], needs_target: bool, *, computed_choices: bool
) -> frozenset[Use] | None:
    """None if a random draw, or a variable that the template computes, has a say."""
    computed = {"", *assigned_names(tree), *(["answer_choices"] if computed_choices else [])}
    deciding = _Deciding(variables - computed, needs_target)
    deciding.follow(tree.body, inputs=[], in_target=False)
    if any(use.path[0] in computed for use in deciding.uses):
        return None
    return frozenset(use for use in deciding.uses if use.path[0] in variables)


class _Deciding:
    def __init__(self, variables: frozenset[str], needs_target: bool) -> None:
        self._variables, self._needs_target = variables, needs_target
        self.uses: set[Use] = set()

    def follow(self, body: list[nodes.Node], inputs: list[nodes.Node], in_target: bool) -> None:
        """`inputs` is what runs before `body`, and `in_target` whether it may have a separator."""
        inputs = list(inputs)
        for node in body:
            for part in node.nodes if isinstance(node, nodes.Output) else [node]:
                if not (separates := _has_separator(part)):
                    if in_target and self._needs_target:
                        self.uses.update(_uses(part, "text"))
                elif isinstance(part, nodes.TemplateData):
                    self._note_input([*inputs, nodes.TemplateData(part.data.split(SEPARATOR)[0])])
                elif isinstance(part, nodes.If):
                    for case in (part, *part.elif_):
                        self.uses.update(_tested(case.test))
                    for branch in branches_of(part):
                        self.follow(branch, inputs, in_target)
                else:
                    self.uses.add(_UNKNOWN)
                in_target |= separates
                if not (isinstance(part, nodes.TemplateData) and in_target):
                    inputs.append(part)

    def _note_input(self, parts: list[nodes.Node]) -> None:
        """The template's own words make an input, and so does any one field that has text."""
        if any(isinstance(part, nodes.TemplateData) and part.data.strip() for part in parts):
            return
        fields = [path for path in map(field_path, parts) if path and path[0] in self._variables]
        if fields:
            self.uses.add(Use(fields[0], "text"))
        else:
            self.uses.update(use for part in parts for use in _uses(part, "text"))


def _uses(node: nodes.Node | None, aspect: Aspect) -> Iterator[Use]:
    """What decides that aspect of an expression, or of what a statement prints."""
    match node:
        case nodes.Node() if path := field_path(node):
            yield Use(path, aspect)
        case nodes.Filter(name="length", node=items) if path := field_path(items):
            yield Use(path, "length")
        case nodes.Filter(name=name, args=[]) if aspect == "text" and name in _CASE_FILTERS:
            yield from _uses(node.node, "value" if node.kwargs or node.dyn_args else "text")
        case nodes.Filter(name=name, node=items, args=[] | [nodes.Const()], kwargs=[]) if (
            aspect == "text" and name in _ITEM_FILTERS and (path := field_path(items))
        ):
            yield Use(path, "items")
        case nodes.Getitem(arg=index) if aspect == "text" and (path := field_path(node.node)):
            yield from (Use(path, "items"), *_uses(index, "value"))
        case nodes.Filter(name=name) | nodes.Const(value=name) if name in _DRAWS:
            yield _UNKNOWN
        case nodes.If() | nodes.CondExpr() | nodes.Output():
            test = getattr(node, "test", None)
            for child in node.iter_child_nodes():
                yield from _tested(child) if child is test else _uses(child, aspect)
        case nodes.Node():
            for child in node.iter_child_nodes():
                yield from _uses(child, "value")


def _tested(test: nodes.Node) -> Iterator[Use]:
    """What decides whether a condition holds."""
    match test:
        case nodes.Not() | nodes.And() | nodes.Or():
            for child in test.iter_child_nodes():
                yield from _tested(child)
        case nodes.Compare(
            ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const(value="") | nodes.List(items=[]))]
        ) if path := field_path(test.expr):
            yield Use(path, "text")
        case _:
            yield from _uses(test, "text" if field_path(test) else "value")


def _has_separator(node: nodes.Node) -> bool:
    texts = [node] if isinstance(node, nodes.TemplateData) else node.find_all(nodes.TemplateData)
    return any(SEPARATOR in text.data for text in texts)
