"""What a template's text shows that it reads, without running it."""

from collections.abc import Iterator

import jinja2
import pyarrow as pa
from jinja2 import nodes

from ..errors import suggest
from ..prompts.renderer import Renderer
from ..prompts.rows import match_columns
from ..prompts.sandbox import Sandbox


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
        printed = (node for output in tree.find_all(nodes.Output) for node in output.nodes)
        self.printed = frozenset(node.name for node in printed if isinstance(node, nodes.Name))
        # The template's own words.
        self.wording = " ".join(
            node.data if isinstance(node, nodes.TemplateData) else str(node.value)
            for node in main.find_all((nodes.TemplateData, nodes.Const))
            if isinstance(node, nodes.TemplateData | nodes.Const)
        )

    def undefined(self, schema: pa.Schema) -> Iterator[tuple[str, str]]:
        """Each variable or nested field that rows of `schema` lack, with the nearest they have."""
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


def _field_of_variable(node: nodes.Node) -> tuple[str, str]:
    """The two names in `a.b` or `a["b"]`, which are empty for anything else."""
    match node:
        case (
            nodes.Getattr(node=nodes.Name(name=name), attr=key)
            | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(key)))
        ):
            return name, key
    return "", ""
