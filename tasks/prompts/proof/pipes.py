"""Where a `|` may come from in a template's output, apart from its own separators."""

import re
from collections.abc import Iterator, Sequence

from jinja2 import nodes

from ..jinja.compiling import all_nodes, assigned_names, field_path
from ..prompt import SEPARATOR
from .uses import Use

# These select, cut or join text. Others may make pipes of their own, as `"%c" % 124` does, or
# change the row.
_FILTERS = frozenset(
    {"choice", "random", "first", "last", "list", "length", "count", "int", "float", "abs"}
    | {"round", "min", "max", "sort", "unique", "reverse", "most_frequent", "default", "string"}
    | {"select", "reject", "selectattr", "rejectattr", "trim", "lower", "upper", "capitalize"}
    | {"title", "wordcount", "join", "replace", "truncate", "sum", "highlight", "sentences"}
)
_METHODS = frozenset(
    {"split", "rsplit", "splitlines", "partition", "rpartition", "strip", "lstrip", "rstrip"}
    | {"lower", "upper", "capitalize", "title", "index", "find", "count", "startswith", "join"}
    | {"endswith", "isupper", "islower", "isdigit", "items", "keys", "values", "get", "replace"}
)
_NODES = (
    *(nodes.Template, nodes.Output, nodes.TemplateData, nodes.If, nodes.Assign, nodes.Name),
    *(nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.List, nodes.Tuple, nodes.Dict),
    *(nodes.Keyword, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.Test, nodes.And, nodes.Or),
    *(nodes.UnaryExpr, nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Concat),
)


def pipe_risks(
    tree: nodes.Template, choices: nodes.Template, variables: frozenset[str]
) -> frozenset[Use] | None:
    """The variables in which a pipe may add a separator.

    None if a row without pipes may get one too.
    """
    if _makes_pipes(tree) or _has_loose_pipes(tree):
        return None
    fields = variables - assigned_names(tree) - {"answer_choices"}
    paths = [field_path(part) for part in _printed(tree) if not isinstance(part, nodes.Const)]
    if all(path and path[0] in fields for path in paths):
        # No field has a separator, since those in the data are hidden.
        return frozenset(Use(path[:1], "edge pipes") for path in paths)
    return (
        None if _choices_make_pipes(choices) else frozenset(Use((x,), "pipes") for x in variables)
    )


def _makes_pipes(tree: nodes.Template, harmless: Sequence[nodes.Node] = ()) -> bool:
    assigned, every_node = assigned_names(tree), all_nodes(tree)
    harmless = [*harmless, *(part for node in every_node for part in _only_looked_for(node))]
    skipped = {id(node) for node in harmless if isinstance(node, nodes.Const)}
    return not all(_is_safe(node, assigned) for node in every_node if id(node) not in skipped)


def _has_loose_pipes(tree: nodes.Template) -> bool:
    """Whether the template's own text has pipes that might become part of a separator."""
    return any(
        "||||" in node.data or re.search(r"\A\|\|?(?!\|)|(?<!\|)\|\|?\Z", node.data)
        for node in tree.find_all(nodes.TemplateData)
    )


def _printed(tree: nodes.Template) -> Iterator[nodes.Expr]:
    """Each `{{ ... }}`."""
    for output in tree.find_all(nodes.Output):
        yield from (part for part in output.nodes if not isinstance(part, nodes.TemplateData))


def _choices_make_pipes(tree: nodes.Template) -> bool:
    """Whether a row without pipes may give an answer choice with one."""
    texts: list[str] = [node.data for node in tree.find_all(nodes.TemplateData)]
    glues: list[nodes.Node] = []
    for printed in _printed(tree):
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
    return has_pipe or _makes_pipes(tree, glues)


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


def _is_safe(node: nodes.Node, assigned: frozenset[str]) -> bool:
    match node:
        case nodes.Const(value=value):
            return "|" not in str(value)
        case nodes.Filter(name="map", args=[], dyn_args=None) | nodes.For(recursive=False):
            return True
        case nodes.Filter(name="map", args=[nodes.Const(value=name), *_]) | nodes.Filter(name=name):
            return name in _FILTERS
        case nodes.Call(node=nodes.Getattr(attr=name)):
            return name in _METHODS
        case nodes.Call(node=nodes.Name(name="range" | "zip" as name)):
            return name not in assigned
        # Keys that are method names are unsafe: `{"split": text.format}.split(124)` would look
        # harmless.
        case nodes.Pair(key=nodes.Const(value=key)):
            return key not in _METHODS
    return isinstance(node, _NODES)
