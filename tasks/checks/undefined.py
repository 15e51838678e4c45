"""The finding `undefined-variable`: a template reads a column or field that the data lacks.

It follows the columns' types through the template, so no row has to reach the mistake. A value may
be absent under `is defined`, `default` or `"key" in`. A key that is optional in another split may
be absent from this one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
from jinja2 import nodes

from ..prompts.jinja.compiling import field_path
from ..prompts.rows import match_columns
from ..prompts.shapes import SHAPES
from ..sources import Rows
from ..sources.arrow.types import is_list, is_text
from ..sources.json_columns import is_json, python_values
from ..system.errors import suggest
from .checked_split import CheckedSplit, excerpt
from .columns import has_json_key, has_nulls, other_splits
from .findings import Finding
from .template_reads import TemplateReads, reads_of

_ITEM_FILTERS = ("first", "last", "choice", "random")


def undefined_variables(checked: CheckedSplit) -> Iterator[Finding]:
    prompt, rows = checked.task.prompt, checked.rows
    if prompt.shape:
        if not (shape := SHAPES[prompt.shape]).layout_in(rows.columns):
            wanted = " or ".join(" with ".join(map(repr, layout)) for layout in shape.layouts[:5])
            message = (
                f"{prompt.template.path}:{prompt.template.line}: the shape {prompt.shape!r} reads "
                f"the column {wanted}, which the data lacks. It has {', '.join(rows.columns[:20])}."
            )
            shown = excerpt(prompt.shape)
            yield checked.finding("undefined-variable/shape", message, shown, len(rows))
        return
    yield from _lacking(checked, checked.reads, "")
    for setting in ("references", "group"):
        if jinja := getattr(prompt.answers, setting):
            alone = replace(prompt, template=replace(prompt.template, jinja=jinja))
            yield from _lacking(checked, reads_of(alone), f" in its {setting} setting")


def _lacking(checked: CheckedSplit, reads: TemplateReads, where: str) -> Iterator[Finding]:
    for name, lack in _Lookups(reads, checked.rows).lacking.items():
        if not _may_be_absent(checked, reads, name, lack):
            predicate = f"reads {name!r}{where}, which the data lacks. {lack.hint}"
            yield checked.in_template("undefined-variable", predicate)


def _may_be_absent(checked: CheckedSplit, reads: TemplateReads, name: str, lack: "_Lack") -> bool:
    others = list(other_splits(checked.task.dataset.source, checked.split))
    having = [rows for rows in others if name in _Lookups(reads, rows).found]
    # A test set may be published without its labels. A near name suggests a typo instead.
    is_label = name == lack.column and name not in checked.reads.in_input
    if is_label and checked.split != "train" and not checked.stats.labelled:
        return bool(having) or not (others or lack.hint.startswith("Did you mean"))
    return any(lack.is_tested or has_nulls(rows, lack.column) for rows in having)


@dataclass(frozen=True)
class _Value:
    # As in `doc.parts[].text`.
    name: str
    column: str
    kind: pa.DataType

    @property
    def item(self) -> "_Value | None":
        if is_list(self.kind):
            return _Value(f"{self.name}[]", self.column, self.kind.value_type)
        return self if is_json(self.kind) else None


@dataclass(frozen=True)
class _Lack:
    column: str
    hint: str
    # Whether the template asks if it has a value, as in `{% if hint %}`.
    is_tested: bool


class _Lookups:
    """The columns and fields that a template reads: those that `rows` have, and those they lack."""

    def __init__(self, reads: TemplateReads, rows: Rows) -> None:
        self._reads, self._rows = reads, rows
        self._columns = match_columns(reads.names - reads.own, rows.columns)
        self._schema = rows.read(0, 0, self._columns.values()).schema
        # Only a variable that is set in one place has one type.
        stores = Counter(node.name for node in reads.all(nodes.Name) if node.ctx != "load")
        self._single = {name for name, count in stores.items() if count == 1}
        self._variables: dict[str, _Value | None] = {}
        self._optional = _optional(reads)
        self.found: set[str] = set()
        self.lacking: dict[str, _Lack] = {}
        self._visit(reads.tree)

    def _visit(self, node: nodes.Node) -> _Value | None:
        """Notes what `node` reads. Returns its value, if that is a known part of the row."""
        match node:
            case nodes.Name(name=name) if name in self._reads.own:
                return self._variables.get(name)
            case nodes.Name(name=name) if column := self._columns.get(name):
                self.found.add(name)
                return _Value(name, column, self._schema.field(column).type)
            case nodes.Name(name=name):
                self._lack(node, name, name, suggest(name, self._rows.columns))
            case (
                nodes.Getattr(node=inner, attr=key)
                | nodes.Getitem(node=inner, arg=nodes.Const(value=str(key)))
            ):
                return self._field(node, self._visit(inner), key)
            case nodes.Getitem(node=inner, arg=index):
                value, _ = self._visit(inner), self._visit(index)
                return value if isinstance(index, nodes.Slice) else value and value.item
            case nodes.Filter(node=nodes.Node() as inner, name=name, args=[], kwargs=[]):
                value = self._visit(inner)
                return value.item if value and name in _ITEM_FILTERS else None
            case nodes.Filter(
                node=nodes.Node() as inner,
                name="map",
                kwargs=[nodes.Keyword(key="attribute", value=nodes.Const(value=str(key)))],
            ) if key.isidentifier():
                self._field(node, (value := self._visit(inner)) and value.item, key)
            case nodes.Filter(node=nodes.Node() as inner, name="default" | "d", args=[other]):
                if not self._visit(inner):
                    self._visit(other)
            case nodes.Assign(target=nodes.Name(name=name), node=inner):
                self._set(name, self._visit(inner))
            case nodes.For(target=nodes.Name(name=name), iter=items):
                value = self._visit(items)
                self._set(name, value and value.item)
                self._visit_all(node.iter_child_nodes(exclude=("iter",)))
            case nodes.If():
                self._branch([node, *node.elif_], node.else_)
            case nodes.CondExpr(test=test, expr1=body, expr2=other):
                self._branch([nodes.If(test, [body], [], [])], [other] if other else [])
            case _:
                self._visit_all(node.iter_child_nodes())
        return None

    def _visit_all(self, children: Iterable[nodes.Node]) -> None:
        for child in children:
            self._visit(child)

    def _branch(self, branches: list[nodes.If], otherwise: list[nodes.Node]) -> None:
        """Skips the branches that `is defined` rules out for these columns."""
        for branch in branches:
            self._visit(branch.test)
            if (truth := self._truth(branch.test)) is not False:
                self._visit_all(branch.body)
            if truth:
                return
        self._visit_all(otherwise)

    def _truth(self, test: nodes.Node) -> bool | None:
        match test:
            case nodes.Test(node=nodes.Name(name=name), name="defined" | "undefined" as asked):
                is_defined = name in self._columns
                return None if name in self._reads.own else is_defined == (asked == "defined")
            case nodes.Not(node=inner):
                return None if (truth := self._truth(inner)) is None else not truth
            case nodes.And(left=left, right=right):
                return False if False in (self._truth(left), self._truth(right)) else None
        return None

    def _set(self, name: str, value: _Value | None) -> None:
        if name in self._single and name not in self._rows.columns:
            self._variables[name] = value

    def _field(self, node: nodes.Node, owner: _Value | None, key: str) -> _Value | None:
        if owner is None:
            return None
        kind, name = owner.kind, f"{owner.name}.{key}"
        if pa.types.is_struct(kind) and kind.get_field_index(key) >= 0:
            self.found.add(name)
            return _Value(name, owner.column, kind.field(key).type)
        if any(call.node is node for call in self._reads.all(nodes.Call)):  # A method.
            return None
        if pa.types.is_struct(kind):
            hint = suggest(key, [field.name for field in kind])
        elif is_json(kind) and key.isascii() and key.isidentifier():
            if has_json_key(self._rows, owner.column, key):
                self.found.add(name)
                return _Value(name, owner.column, kind)
            values = python_values(self._rows.read(0, 1, [owner.column])[owner.column], str)
            hint = suggest(key, dict.fromkeys(_keys(values)))
        elif is_list(kind):
            hint = f"{owner.name!r} is a list, so pick an item first, as in {owner.name}[0]."
        elif is_text(kind) or pa.types.is_integer(kind):
            hint = f"{owner.name!r} is a plain value, and has no fields."
        else:
            return None
        self._lack(node, name, owner.column, hint)
        return None

    def _lack(self, node: nodes.Node, name: str, column: str, hint: str) -> None:
        if node not in self._optional and field_path(node) not in self._optional:
            is_tested = node in self._reads.truth_tested
            self.lacking.setdefault(name, _Lack(column, hint, is_tested))


def _optional(reads: TemplateReads) -> list[object]:
    """The expressions that the template allows to be absent, each as its node and as its path."""
    guarded = [node.node for node in reads.all(nodes.Test) if node.name.endswith("defined")]
    guarded += (n.node for n in reads.all(nodes.Filter) if n.node and n.name in ("default", "d"))
    paths = list(map(field_path, guarded))
    for node in [*reads.all(nodes.Compare), *reads.all(nodes.Call)]:
        match node:
            case (
                nodes.Compare(
                    expr=nodes.Const(value=str(key)),
                    ops=[nodes.Operand(op="in" | "notin", expr=owner)],
                )
                | nodes.Call(
                    node=nodes.Getattr(node=owner, attr="get"),
                    args=[nodes.Const(value=str(key)), *_],
                )
            ):
                paths.append((*field_path(owner), key) if field_path(owner) else ())
    return [*guarded, *filter(None, paths)]


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)
