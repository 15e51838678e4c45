"""What a template's target is made from, to recognise a row without a label.

An empty target is the plain sign of one. The others are a target that is only the template's own
words, as "The answer is .", one that lacks a field after such words, and one that an `{% if %}`
picks by a null.
"""

import re
from dataclasses import dataclass
from typing import Literal

from jinja2 import nodes

from ..prompt import SEPARATOR
from .compiling import branches_of, field_path

# "truth" is a test such as `{% if name %}`, and "optional" one such as `name is none`.
_Role = Literal["printed", "compared", "truth", "optional"]
_Uses = set[tuple[str, _Role]]
# Filters and methods that leave a blank as it is.
_PASSING = ("lower", "upper", "capitalize", "title", "trim", "strip", "replace", "round", "join")


@dataclass(frozen=True)
class TargetReads:
    # The variables that the target is made from, unless the template allows for their absence.
    names: frozenset[str] = frozenset()
    # Those of them that only pick the target, and those that are tested as in `{% if name %}`.
    labels: frozenset[str] = frozenset()
    truth_tested: frozenset[str] = frozenset()
    # The target when each of its `{{ ... }}` prints nothing.
    bare_text: str = ""
    # The fields without which every target would leave words of the template hanging.
    needed: frozenset[tuple[str, ...]] = frozenset()


def target_reads(tree: nodes.Template, free_names: frozenset[str]) -> TargetReads:
    """`free_names` are the variables that the template reads and does not set."""
    tracer = _Tracer()
    parts = tracer.follow(tree.body, guards=set(), in_target=False)
    # A target that reads nothing is picked by the conditions around it.
    uses = {use for use in tracer.uses if use[0] != "answer_choices"} or tracer.guards

    def with_role(*roles: _Role) -> frozenset[str]:
        return free_names & {name for name, role in uses if role in roles}

    names = with_role("printed", "compared", "truth") - with_role("optional")
    tested, always = with_role("compared", "truth"), set.intersection(*tracer.printed or [set()])
    is_straight = names and not tracer.branches and not tested
    return TargetReads(
        names=names,
        labels=names - with_role("printed"),
        truth_tested=with_role("truth"),
        bare_text="".join(map(_literal, parts)).strip() if is_straight else "",
        needed=frozenset(path for path in always if path[0] in names - tested),
    )


class _Tracer:
    """Follows the row's variables through `{% set %}` and `{% if %}` into the target."""

    def __init__(self) -> None:
        self.uses: _Uses = set()
        # Of the conditions without which there is no target.
        self.guards: _Uses = set()
        # Whether an `{% if %}` picks among targets.
        self.branches = False
        # For each separator, the fields that are printed after it under no further condition.
        self.printed: list[set[tuple[str, ...]]] = []
        self._assigned: dict[str, _Uses] = {}

    def follow(self, body: list[nodes.Node], guards: _Uses, in_target: bool) -> list[nodes.Node]:
        """Gives what `body` adds to the target, in any branch. `guards` decide whether it runs."""
        target, printed = list[nodes.Node](), set[tuple[str, ...]]()
        for node in body:
            if isinstance(node, nodes.If):
                in_target |= self._branch(node, guards, in_target, target)
            elif isinstance(node, nodes.Assign):
                for name in (node.target, *node.target.find_all(nodes.Name)):
                    if isinstance(name, nodes.Name):
                        earlier = self._assigned.get(name.name, set()) if guards else set()
                        self._assigned[name.name] = self._trace(node.node) | guards | earlier
            else:
                for part in node.nodes if isinstance(node, nodes.Output) else [node]:
                    if isinstance(part, nodes.TemplateData) and SEPARATOR in part.data:
                        target.append(nodes.TemplateData(part.data.partition(SEPARATOR)[2]))
                        in_target = True
                        self.printed.append(printed := set())
                    elif in_target:
                        # "Answer: {{ a }}" needs its field, and "{{ a }} {{ unit }}" does not.
                        follows_words = target and re.search(r"\w", _literal(target[-1]))
                        if follows_words or not _is_field(part):
                            printed |= _printed_fields(part)
                        target.append(part)
                        self.uses |= self._trace(part)
        return target

    def _branch(
        self, node: nodes.If, guards: _Uses, in_target: bool, target: list[nodes.Node]
    ) -> bool:
        """Extends `target`, and says whether every branch does."""
        tests = set().union(*(self._trace(case.test, "truth") for case in (node, *node.elif_)))
        found = [self.follow(body, guards | tests, in_target) for body in branches_of(node)]
        distinct = {_wording(parts): parts for parts in found if parts or in_target}
        if len(distinct) > 1:
            self.uses |= tests
            self.branches = True
        elif distinct and not all(found):
            self.guards |= tests
            self.branches |= bool(target)  # An earlier `{% if %}` gives another target.
        target += (part for parts in distinct.values() for part in parts)
        return all(found)

    def _trace(self, node: nodes.Node, role: _Role = "printed") -> _Uses:
        match node:
            case nodes.Name(name=name):
                uses = self._assigned.get(name, {(name, role)})
                return {(each, role if how == "printed" else how) for each, how in uses}
            case _ if role == "optional" or _allows_missing(node):
                role = "optional"
            case nodes.CondExpr(test=test):
                results = node.iter_child_nodes(exclude=("test",))
                return self._trace(test, "truth").union(*(self._trace(x, role) for x in results))
            case _ if role == "truth" and not isinstance(node, nodes.Not | nodes.And):
                role = "compared"
        return set().union(*(self._trace(child, role) for child in node.iter_child_nodes()))


def _is_field(node: nodes.Node | None) -> bool:
    if isinstance(node, nodes.Filter) and node.name in _PASSING:
        return _is_field(node.node)
    return bool(field_path(node))


def _printed_fields(node: nodes.Node | None) -> set[tuple[str, ...]]:
    """The fields for which, if one is blank, an expression prints nothing or only its own words."""
    match node:
        case nodes.Filter(name="format") | nodes.Call(node=nodes.Getattr(attr="format" | "join")):
            parts: list[nodes.Node | None] = [*node.args, *(each.value for each in node.kwargs)]
        case nodes.Concat() | nodes.Add() | nodes.Sub() | nodes.Mod() | nodes.Tuple():
            parts = list(node.iter_child_nodes())
        case nodes.Getitem(node=nodes.Name(name="answer_choices") | nodes.List(), arg=label):
            parts = [label]
        case nodes.Filter(name=name, node=x) | nodes.Call(node=nodes.Getattr(attr=name, node=x)):
            parts = [x] if name in _PASSING or (name == "int" and not node.args) else []
        case _:
            return {path} if (path := field_path(node)) else set()
    return set().union(*map(_printed_fields, parts))


def _allows_missing(node: nodes.Node) -> bool:
    match node:
        case (
            nodes.Test(name="none" | "defined" | "undefined")
            | nodes.Filter(name="default" | "d")
            | nodes.Compare(ops=[nodes.Operand(expr=nodes.Const(value=None | ""))])
            | nodes.Or(left=nodes.Name())
        ):
            return True
    return False


def _wording(parts: list[nodes.Node]) -> str:
    """The same for targets that differ only in white space."""
    return "".join(
        part.data.strip() if isinstance(part, nodes.TemplateData) else repr(part) for part in parts
    )


def _literal(node: nodes.Node) -> str:
    if isinstance(node, nodes.TemplateData):
        return node.data
    if isinstance(node, nodes.Concat | nodes.Add):  # Its words, but not the 1 of `n + 1`.
        parts = node.iter_child_nodes()
        return "".join(_literal(x) for x in parts if isinstance(getattr(x, "value", ""), str))
    return str(node.value) if isinstance(node, nodes.Const) else ""
