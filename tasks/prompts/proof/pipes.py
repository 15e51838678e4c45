"""Where a `|` may come from in a template's output, apart from its own separators."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum

from jinja2 import nodes

from ..jinja.compiling import all_nodes, assigned_names, field_path
from ..prompt import SEPARATOR
from .uses import Use


class Mixing(IntEnum):
    """How far a template's expressions can change a row's text, from least to most."""

    # They only select or cut text. No piece has a separator, since those in the data are hidden.
    PIECES = 0
    # They put pieces together, so a row with pipes may give a separator.
    JOINS = 1
    # They may make pipes of their own, as `"%c" % 124` does, or change the row.
    ANYTHING = 2


_PICKING_FILTERS = frozenset(
    {"choice", "random", "first", "last", "list", "length", "count", "int", "float", "abs"}
    | {"round", "min", "max", "sort", "unique", "reverse", "most_frequent", "default", "string"}
    | {"select", "reject", "selectattr", "rejectattr", "trim", "lower", "upper", "capitalize"}
    | {"title", "wordcount"}
)
_JOINING_FILTERS = frozenset({"join", "replace", "truncate", "sum", "highlight", "sentences"})
_PICKING_METHODS = frozenset(
    {"split", "rsplit", "splitlines", "partition", "rpartition", "strip", "lstrip", "rstrip"}
    | {"lower", "upper", "capitalize", "title", "index", "find", "count", "startswith"}
    | {"endswith", "isupper", "islower", "isdigit", "items", "keys", "values", "get"}
)
_JOINING_METHODS = frozenset({"join", "replace"})
_METHODS = _PICKING_METHODS | _JOINING_METHODS
_PICKING_NODES = (
    *(nodes.Template, nodes.Output, nodes.TemplateData, nodes.If, nodes.Assign, nodes.Name),
    *(nodes.Getattr, nodes.Getitem, nodes.List, nodes.Tuple, nodes.Dict),
    *(nodes.Keyword, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.Test, nodes.And),
    *(nodes.Or, nodes.UnaryExpr, nodes.Sub, nodes.Div, nodes.FloorDiv),
)


def pipe_risks(
    tree: nodes.Template, choices: nodes.Template, variables: frozenset[str]
) -> frozenset[Use] | None:
    """The variables in which a pipe may add a separator.

    None if a row without pipes may get one too.
    """
    if (mixing := _mixing_of(tree)) is Mixing.ANYTHING or _has_loose_pipes(tree):
        return None
    risks, fields = set(), variables - assigned_names(tree) - {"answer_choices"}
    for printed, is_fenced in _printed_expressions(tree):
        if (path := field_path(printed)) and path[0] in fields:
            if not is_fenced:
                risks.add(Use(path[:1], "edge pipes"))
        elif not isinstance(printed, nodes.Const) and (mixing is Mixing.JOINS or not is_fenced):
            everywhere = frozenset(Use((name,), "pipes") for name in variables)
            return None if _choices_make_pipes(choices) else everywhere
    return frozenset(risks)


def _mixing_of(tree: nodes.Template, harmless: Sequence[nodes.Node] = ()) -> Mixing:
    assigned, every_node = assigned_names(tree), all_nodes(tree)
    harmless = [*harmless, *(part for node in every_node for part in _only_looked_for(node))]
    skipped = {id(node) for node in harmless if isinstance(node, nodes.Const)}
    return max(_mixing(node, assigned) for node in every_node if id(node) not in skipped)


def _has_loose_pipes(tree: nodes.Template) -> bool:
    """Whether the template's own text has pipes that might become part of a separator."""
    return any(
        "||||" in node.data or re.search(r"\A\|\|?(?!\|)|(?<!\|)\|\|?\Z", node.data)
        for node in tree.find_all(nodes.TemplateData)
    )


def _printed_expressions(tree: nodes.Template) -> Iterator[tuple[nodes.Expr, bool]]:
    """Each `{{ ... }}`, and whether no pipe can stand next to what it prints."""
    for output in tree.find_all(nodes.Output):
        fence = nodes.TemplateData(" ")
        first = fence if output is tree.body[0] else None
        last = fence if output is tree.body[-1] else None
        parts = [first, *output.nodes, last]
        for before, part, after in zip(parts, output.nodes, parts[2:], strict=False):
            if not isinstance(part, nodes.TemplateData):
                yield part, _text(before)[-1] != "|" and _text(after)[0] != "|"


def _choices_make_pipes(tree: nodes.Template) -> bool:
    """Whether a row without pipes may give an answer choice with one."""
    texts: list[str] = [node.data for node in tree.find_all(nodes.TemplateData)]
    glues: list[nodes.Node] = []
    for printed, _ in _printed_expressions(tree):
        # The separator in `{{ options | join("|||") }}` is printed whole, and split at.
        match printed:
            case (
                nodes.Filter(name="join", args=[nodes.Const(value=str(text)) as glue])
                | nodes.Call(
                    node=nodes.Getattr(node=nodes.Const(value=str(text)) as glue, attr="join")
                )
            ):
                texts.append(text)
                glues.append(glue)
    has_pipe = any("|" in text.replace(SEPARATOR, "") for text in texts)
    return has_pipe or _mixing_of(tree, glues) is Mixing.ANYTHING


def _text(node: nodes.Node | None) -> str:
    """The node's literal text. Unknown text gives "|", the worst case."""
    return (node.data if isinstance(node, nodes.TemplateData) else "") or "|"


def _only_looked_for(node: nodes.Node) -> list[nodes.Expr]:
    """The node's operands that cannot reach the output, such as the text in `split("|")`."""
    match node:
        case nodes.Call(node=nodes.Getattr(attr="split" | "rsplit" | "startswith" | "endswith")):
            return node.args
        case nodes.Call(node=nodes.Getattr(attr="replace")) | nodes.Filter(name="replace"):
            return node.args[:1]
        case nodes.Compare() | nodes.Operand():
            return [node.expr]
    return []


def _mixing(node: nodes.Node, assigned: frozenset[str]) -> Mixing:
    match node:
        case nodes.Const(value=value) if "|" not in str(value):
            return Mixing.PIECES
        case nodes.Filter(name="map", args=[], dyn_args=None):
            return Mixing.PIECES
        case nodes.Filter(name="map", args=[nodes.Const(value=name), *_]) | nodes.Filter(name=name):
            return _by_name(name, _PICKING_FILTERS, _JOINING_FILTERS)
        case nodes.Call(node=nodes.Getattr(attr=name)):
            return _by_name(name, _PICKING_METHODS, _JOINING_METHODS)
        case nodes.Call(node=nodes.Name(name="range" | "zip" as name)) if name not in assigned:
            return Mixing.PIECES
        case nodes.For(recursive=False) | nodes.Slice(step=None):
            return Mixing.PIECES
        case nodes.Slice() | nodes.Add() | nodes.Mul() | nodes.Concat():
            return Mixing.JOINS
        # Keys that are method names are unsafe: `{"split": text.format}.split(124)` would look
        # harmless.
        case nodes.Pair(key=nodes.Const(value=key)) if key not in _METHODS:
            return Mixing.PIECES
    return Mixing.PIECES if isinstance(node, _PICKING_NODES) else Mixing.ANYTHING


def _by_name(name: object, picking: frozenset[str], joining: frozenset[str]) -> Mixing:
    if name in picking:
        return Mixing.PIECES
    return Mixing.JOINS if name in joining else Mixing.ANYTHING
