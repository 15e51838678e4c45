"""What a template's target is made from, to recognise a row without a label.

An empty target is the plain sign of one. The other two are a target that is only the template's
own words, as "The answer is .", and one that an `{% if %}` picks by a label that is null.
"""

from dataclasses import dataclass

from jinja2 import nodes

from ..prompt import SEPARATOR


@dataclass(frozen=True)
class TargetReads:
    # The variables that the target reads. Empty if the template allows for their being missing.
    names: frozenset[str] = frozenset()
    # The target when each of its `{{ ... }}` prints nothing.
    bare_text: str = ""
    # Whether `names` are only tested, and never printed.
    only_tested: bool = False
    # Those of `names` that are tested as in `{% if name %}`.
    truth_tested: frozenset[str] = frozenset()


def target_reads(tree: nodes.Template, free_names: frozenset[str]) -> TargetReads:
    """`free_names` are the variables that the template reads and does not set."""
    tail = _after_separator(tree)
    read = _names(tail)
    if not read or not read <= free_names or any(map(_allows_missing, tail.find_all(nodes.Node))):
        return TargetReads()
    tests = [branch.test for branch in tail.find_all(nodes.If)]
    tests += (branch.test for branch in tail.find_all(nodes.CondExpr))
    tested = {id(name) for test in tests for name in (test, *test.find_all(nodes.Name))}
    printed = {name.name for name in tail.find_all(nodes.Name) if id(name) not in tested}
    bare = (test.node if isinstance(test, nodes.Not) else test for test in tests)
    is_straight = len(tail.body) == 1 and not tests
    return TargetReads(
        names=read,
        bare_text="".join(map(_literal, tail.body[0].iter_child_nodes())).strip() * is_straight,
        only_tested=not printed & read,
        truth_tested=frozenset(test.name for test in bare if isinstance(test, nodes.Name)),
    )


def _after_separator(tree: nodes.Template) -> nodes.Template:
    """The rest of the block that holds the separator. Empty unless there is just one."""
    if sum(text.data.count(SEPARATOR) for text in tree.find_all(nodes.TemplateData)) == 1:
        for body in (tree.body, *(branch.body for branch in tree.find_all(nodes.If))):
            for at, output in enumerate(body):
                parts = output.nodes if isinstance(output, nodes.Output) else []
                for place, part in enumerate(parts):
                    if isinstance(part, nodes.TemplateData) and SEPARATOR in part.data:
                        first = nodes.TemplateData(part.data.partition(SEPARATOR)[2])
                        rest = nodes.Output([first, *parts[place + 1 :]])
                        return nodes.Template([rest, *body[at + 1 :]])
    return nodes.Template([])


def _names(tree: nodes.Node) -> frozenset[str]:
    return frozenset(name.name for name in tree.find_all(nodes.Name)) - {"answer_choices"}


def _allows_missing(node: nodes.Node) -> bool:
    match node:
        case (
            nodes.Test(name="none" | "defined" | "undefined")
            | nodes.Filter(name="default" | "d")
            | nodes.Const(value=None | "")
        ):
            return True
        case nodes.Or(left=nodes.Name()):
            return True
    return False


def _literal(node: nodes.Node) -> str:
    if isinstance(node, nodes.TemplateData):
        return node.data
    return str(node.value) if isinstance(node, nodes.Const) else ""
