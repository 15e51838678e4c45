"""Static analysis of a template: the variables that it reads, prints and compares."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

import jinja2
import pyarrow as pa
from jinja2 import nodes

from ..errors import suggest
from ..prompts.prompt import SEPARATOR
from ..prompts.renderer import Renderer
from ..prompts.rows import match_columns
from ..prompts.sandbox import Sandbox

_DRAWS = ("choice", "random")
# Filters after which a number still prints as its digits.
_TEXT_FILTERS = ("string", "trim", "lower", "upper", "title", "capitalize", "replace", "default")
# As in Python's format strings: {text}, {answers[0]}, {pet.name}.
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ *([^\W\d]\w*)(?:[.\[][^\s{}]*)? *\}")


class TemplateReads:
    def __init__(self, renderer: Renderer) -> None:
        template, environment = renderer.prompt.template, jinja2.Environment()
        main = environment.parse(template.jinja)
        tree = nodes.Template([*main.body, *environment.parse(template.answer_choices or "").body])
        self._tree = tree
        variables = list(tree.find_all(nodes.Name))
        self._own = {node.name for node in variables if node.ctx != "load"}
        self._own |= {node.name for node in tree.find_all(nodes.Macro)}
        self._own |= {"loop", "caller", "varargs", "kwargs", *Sandbox({}, []).globals}
        if renderer.prompt.has_choices:
            self._own.add("answer_choices")
        self.names = frozenset(node.name for node in variables)
        outputs = (node for output in tree.find_all(nodes.Output) for node in output.nodes)
        self.printed = frozenset(name for node in outputs for name in _as_text(node)) - self._own
        # Each variable with the first text that it is compared with or looked up among.
        self.compared_with_text = {
            name: text for name, text in reversed(list(_compared(tree))) if name not in self._own
        }
        before = takewhile(
            lambda node: not (isinstance(node, nodes.TemplateData) and SEPARATOR in node.data),
            main.find_all((nodes.TemplateData, nodes.Name)),
        )
        self.input_reads_row = any(
            isinstance(node, nodes.Name) and node.name not in self._own for node in before
        )
        self.in_single_braces = frozenset(
            name
            for node in tree.find_all(nodes.TemplateData)
            for name in _SINGLE_BRACES.findall(node.data)
        )
        draws = [node for node in tree.find_all(nodes.Filter) if node.name in _DRAWS]
        self.draws = bool(draws)
        columns = [node for node in variables if node.name not in self._own]
        self.draws_from_row = _depends(tree, draws, columns)
        self.compares_draw = _depends(tree, list(tree.find_all(nodes.Compare)), draws)
        # The template's own words.
        self.wording = _words(main)
        # The same, without strings that are only compared with the row, as in `["a",
        # "b"].index(label)`.
        self.shown_wording = _words(main, {id(n) for _, texts in _lookups(main) for n in texts})

    def undefined(self, schema: pa.Schema) -> Iterator[tuple[str, str]]:
        """Each variable or nested field that `schema` lacks, with a suggestion of the nearest name.

        One that is guarded by `is defined` or `default` may be absent.
        """
        optional = [
            node.node
            for node in self._tree.find_all((nodes.Test, nodes.Filter))
            if isinstance(node, nodes.Test | nodes.Filter)
            and node.name in ("defined", "undefined", "default", "d")
        ]
        read = self.names - self._own
        columns = match_columns(read, schema.names)
        for name in sorted(read - columns.keys()):
            if nodes.Name(name, "load") not in optional:
                yield name, suggest(name, schema.names)
        for node in self._tree.find_all((nodes.Getattr, nodes.Getitem)):
            name, key = _field_of_variable(node)
            if name in columns and node not in optional and not hasattr(dict, key):
                kind = schema.field(columns[name]).type
                if pa.types.is_struct(kind) and key not in (known := [f.name for f in kind]):
                    yield f"{name}.{key}", suggest(key, known)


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


def _words(tree: nodes.Template, omitted: Container[int] = ()) -> str:
    return " ".join(
        node.data if isinstance(node, nodes.TemplateData) else str(node.value)
        for node in tree.find_all((nodes.TemplateData, nodes.Const))
        if isinstance(node, nodes.TemplateData | nodes.Const) and id(node) not in omitted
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
    for variable, items in _lookups(tree):
        texts = [n.value for n in items if isinstance(n, nodes.Const) and isinstance(n.value, str)]
        # `label | string == "1"` can be true, and so can `label in (1, "yes")`.
        digits = any(text.lstrip("-").isdigit() for text in texts)
        if texts and len(texts) == len(items) and (isinstance(variable, nodes.Name) or not digits):
            yield from ((name, texts[0]) for name in _as_text(variable))


def _depends(
    tree: nodes.Template, expressions: Sequence[nodes.Node], sources: Sequence[nodes.Node]
) -> bool:
    """Whether any of `expressions` contains one of `sources`, directly or through variables."""
    values: list[tuple[nodes.Node, nodes.Node]] = [
        *((node.target, node.node) for node in tree.find_all(nodes.Assign)),
        *((node.target, node.iter) for node in tree.find_all(nodes.For)),
        # As in `options.append(x)`.
        *((n.node.node, n) for n in tree.find_all(nodes.Call) if isinstance(n.node, nodes.Getattr)),
    ]
    wanted, followed, waiting = set(map(id, sources)), set[str](), list(expressions)
    while waiting:
        node = waiting.pop()
        if id(node) in wanted:
            return True
        waiting += node.iter_child_nodes()
        if isinstance(node, nodes.Name) and node.name not in followed:
            followed.add(node.name)
            waiting += (value for target, value in values if node.name in _as_text(target))
    return False


def _field_of_variable(node: nodes.Node) -> tuple[str, str]:
    """The two names in `a.b` or `a["b"]`, which are empty for anything else."""
    match node:
        case (
            nodes.Getattr(node=nodes.Name(name=name), attr=key)
            | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(key)))
        ):
            return name, key
    return "", ""
