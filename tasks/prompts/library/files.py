"""Reads one templates.yaml, in promptsource's layout or the short one.

The file is read as YAML nodes and never turned into objects. So no tag can run code, every
message has a line, and `No` or `007` stay the texts that their author wrote.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ...system.errors import TemplateError, suggest
from ...system.text_files import read_text
from ..prompt import Template

FILE_NAME = "templates.yaml"
# promptsource's largest file has 20 kB and five levels.
MAX_BYTES = 1_000_000
MAX_DEPTH = 20

_FILE_KEYS = ("templates", "dataset", "subset")
# The values of each key, with its default first.
_OPTION_KEYS = {
    "options": ("", "letters", "numbers", "dashes", "random"),
    "answer": ("text", "mark"),
}
_COMMON_KEYS = ("name", "jinja", "answer_choices", *_OPTION_KEYS, "shuffle_choices")
_COMMON_KEYS += ("extract", "id", "reference")
_METADATA_KEYS = ("metrics", "original_task", "choices_in_prompt", "languages")
_SHORT_KEYS = (*_COMMON_KEYS, *_METADATA_KEYS)
_PROMPTSOURCE_KEYS = (*_COMMON_KEYS, "metadata", "task_template")

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_TOO_DEEP = f"the file nests more than {MAX_DEPTH} levels deep. Check its brackets and indentation."
_QUOTING = 'Text that starts with {{ or holds ": " needs quotes, or a block that opens with |.'


class _FileProblem(Exception):
    def __init__(self, at: Node | yaml.Event | int, message: str) -> None:
        super().__init__(message)
        self.line = at if isinstance(at, int) else _line(at)


def read_templates(path: Path, *, check_syntax: bool = True) -> tuple[Template, ...]:
    """The file's templates, ordered by name. `check_syntax=False` is for promptsource's files."""
    text = read_text(path, TemplateError, MAX_BYTES, "Move long text into a column of the dataset.")
    return parse_templates(text, path, check_syntax=check_syntax)


def parse_templates(text: str, path: Path, *, check_syntax: bool = True) -> tuple[Template, ...]:
    """As `read_templates`, for the text that the file has or is about to have."""
    try:
        return _templates(_compose(text, check_syntax), str(path), check_syntax)
    except _FileProblem as problem:
        raise TemplateError(f"{path}:{problem.line}: {problem}") from None


def _compose(text: str, check_limits: bool) -> Node:
    # PyYAML has the fast loader only where it was built with libyaml.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        if check_limits:
            _check_limits(yaml.parse(text, loader))
        root: Node | None = yaml.compose(text, loader)
    except yaml.MarkedYAMLError as error:
        raise _broken_yaml(error, text) from None
    except yaml.reader.ReaderError as error:
        raise _FileProblem(
            text.encode().count(b"\n", 0, error.position) + 1,
            f"YAML does not allow the character U+{error.character:04X}. Remove it.",
        ) from None
    except UnicodeDecodeError:
        raise _FileProblem(1, "broken YAML: a tag's % escapes are not UTF-8. Remove it.") from None
    if root is None:
        raise _FileProblem(1, "the file is empty. Start it with 'templates:', or delete it.")
    return root


def _broken_yaml(error: yaml.MarkedYAMLError, text: str) -> _FileProblem:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    cause = error.problem
    if error.context and error.context_mark:
        cause = f"{cause} ({error.context}, from line {error.context_mark.line + 1})"
    # YAML often notices a stray character only on the line after it.
    nearby = "".join(text.split("\n")[max(line - 2, 0) : line])
    if "nesting depth" in str(cause):  # Newer libyaml has a limit too, and reads ahead of ours.
        return _FileProblem(line, _TOO_DEEP)
    if "\t" in nearby:
        fix = "Indent with spaces, not tabs."
    elif "\N{NO-BREAK SPACE}" in nearby:
        fix = "Replace the no-break space on this line or the one above with a plain space."
    elif "```" in nearby:
        fix = "Remove the ``` lines around the YAML."
    else:
        fix = f"Check the indentation and the quotes. {_QUOTING}"
    return _FileProblem(line, f"broken YAML: {cause}. {fix}")


def _check_limits(events: Iterable[yaml.Event]) -> None:
    """Refuses deep nesting and alias bombs from the events, before anything recurses on them."""
    size = 0  # Of the document so far, with every alias written out.
    anchor_sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = len(event.value) or 1
            size += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            anchor_sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchor_sizes:
                raise _FileProblem(
                    event,
                    f"*{event.anchor} is an alias, but nothing called &{event.anchor} ends before "
                    "it. If it is text, put it in quotes.",
                )
            size += anchor_sizes[event.anchor]
        if len(open_nodes) > MAX_DEPTH:
            raise _FileProblem(event, _TOO_DEEP)
        if size > MAX_BYTES:
            raise _FileProblem(
                event, f"aliases expand the file past {MAX_BYTES:,} characters. Use fewer of them."
            )


def _templates(root: Node, path: str, check_syntax: bool) -> tuple[Template, ...]:
    listed = _fields(root, "the file", _FILE_KEYS).get("templates")
    if listed is None or not listed.value or isinstance(listed, ScalarNode):
        raise _FileProblem(
            listed or root, "no templates are listed. Put '- name: ...' items under 'templates:'."
        )
    short = isinstance(listed, SequenceNode)
    if not short and any(key.value == "jinja" for key, _ in listed.value):
        raise _FileProblem(listed, "'templates' is a list. Start each template with '- '.")

    templates: dict[str, Template] = {}
    repeated: dict[str, list[Node]] = {}
    by_id = dict(enumerate(listed.value)) if short else _entries(listed, repeated=repeated)
    for key, node in by_id.items():
        template = _template(node, path, short, check_syntax)
        lost = [_replaced(template, "id", _line(each)) for each in repeated.get(str(key), ())]
        name = unicodedata.normalize("NFC", template.name)
        if first := templates.get(name):
            if short:
                problem = f"the template at line {first.line} is also named {template.name!r}."
                raise _FileProblem(node, f"{problem} Rename one.")
            lost += (*first.replaces, _replaced(template, "name", first.line))
        templates[name] = replace(template, replaces=tuple(lost)) if lost else template
    return tuple(sorted(templates.values(), key=lambda template: template.name))


def _replaced(later: Template, what: str, line: int) -> str:
    return (
        f"{later.path}:{line}: this template is not used, since {later.name!r} at line "
        f"{later.line} has the same {what}. To use both, change the {what} of one."
    )


def _template(node: Node, path: str, short: bool, check_syntax: bool) -> Template:
    fields = _fields(node, "a template", _SHORT_KEYS if short else _PROMPTSOURCE_KEYS)
    for key in ("name", "jinja"):
        if key not in fields or not _text(fields[key], key).strip():
            raise _FileProblem(node, f"this template has no {key!r}. Add it.")
    if "metadata" in fields:
        fields |= _fields(fields["metadata"], "'metadata'", _METADATA_KEYS)

    name, jinja = fields["name"].value, fields["jinja"]
    choices = " ||| ".join(_texts(fields.get("answer_choices"), "answer_choices"))
    if check_syntax:
        _check_jinja(jinja.value, jinja, f"the template {name!r}")
        if choices:
            _check_jinja(choices, fields["answer_choices"], f"the answer_choices of {name!r}")
    template = Template(
        name=name,
        jinja=jinja.value,
        answer_choices=choices or None,
        metrics=tuple(_texts(fields.get("metrics"), "metrics")),
        # promptsource writes null where nobody ticked the box.
        original_task=_flag(fields, "original_task", short),
        path=path,
        line=_text_line(jinja),
        keeps_lines=_keeps_lines(jinja),
        languages=tuple(_texts(fields.get("languages"), "languages")),
        options=_one_of(fields, "options"),
        answer=_one_of(fields, "answer"),
        extract=_text(fields["extract"], "extract") if "extract" in fields else "",
        shuffle_choices=_flag(fields, "shuffle_choices", False),
    )
    if problem := _options_problem(template):
        raise _FileProblem(fields.get("options", node), f"the template {name!r} {problem}")
    return template


def _options_problem(template: Template) -> str | None:
    """Without the list in its input, nothing would show the choices' marks or their order."""
    if not template.options:
        is_listed = template.shuffle_choices or template.answer == "mark"
        return "needs the key 'options'. Add 'options: letters'." if is_listed else None
    if not template.answer_choices:
        return "has options, but no answer_choices to list. Add them."
    if not re.search(r"\{[{%][^}]*\boptions\b", template.jinja):
        return "has options, but does not print them. Write {{ options }} before |||."
    if re.search(r"\{[{%][^}]*\boptions\s*\[", template.jinja):
        return "takes an item of options, which is the printed list. Write answer_choices[...]."
    if (template.options, template.answer) == ("dashes", "mark"):
        return "answers with a mark, and dashes have none. Use letters, numbers or random."
    return None


def _check_jinja(source: str, node: Node, what: str) -> None:
    from ..jinja.compiling import UnusableText, parse  # A plan of t0 needs no Jinja.

    try:
        parse(source)
    except UnusableText as error:
        within = error.line - 1 if _keeps_lines(node) else 0
        if error.line > 1 and not within:
            what += f" (line {error.line} of its text)"
        raise _FileProblem(_text_line(node) + within, f"{what} {error}") from None


def _fields(node: Node, what: str, known: Sequence[str]) -> dict[str, Node]:
    """A mapping's values by key, without the null ones."""
    if not isinstance(node, MappingNode):
        raise _FileProblem(node, f"{what} must be 'key: value' lines, such as '{known[0]}: ...'.")
    # A null name is a template called "null", or a missing one.
    return {
        key: value
        for key, value in _entries(node, known).items()
        if value.tag != _NULL or (key == "name" and value.value)
    }


def _entries(
    node: Node, known: Sequence[str] | None = None, repeated: dict[str, list[Node]] | None = None
) -> dict[str, Node]:
    """A mapping's values by key, with `<<` merged in and each key checked.

    With `repeated`, the later of two equal keys wins, and the earlier value is added there.
    """
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key_node, value in node.value:
        if key_node.tag == _MERGE:
            for base in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(base, MappingNode) or any(k.tag == _MERGE for k, _ in base.value):
                    raise _FileProblem(
                        key_node, "'<<' must name a mapping that has no '<<' of its own."
                    )
                merged = _entries(base, known) | merged
            continue
        key = _text(key_node, "a key")
        if known is not None and key not in known:
            raise _FileProblem(key_node, f"unknown key {key!r}. {suggest(key.lower(), known)}")
        if key in own and repeated is not None:
            repeated.setdefault(key, []).append(own[key])
        elif key in own:
            raise _FileProblem(
                key_node,
                f"{key!r} was already given at line {_line(own[key])}. Remove one, or start a new "
                "template with '- '.",
            )
        own[key] = value
    return merged | own


def _text(node: Node, what: str) -> str:
    if not isinstance(node, ScalarNode):
        kind = "list" if isinstance(node, SequenceNode) else "mapping"
        raise _FileProblem(node, f"{what} must be text, but YAML reads a {kind} here. {_QUOTING}")
    return str(node.value)


def _texts(node: Node | None, what: str) -> list[str]:
    """The items of a list, or a single text as a list of one."""
    if node is None:
        return []
    if not isinstance(node, SequenceNode):
        return [node.value] if _text(node, what).strip() else []
    for item in node.value:
        if not _text(item, what).strip():
            raise _FileProblem(item, f"an item of {what} is empty. Fill it in or remove it.")
    return [item.value for item in node.value]


def _one_of(fields: dict[str, Node], key: str) -> str:
    known = _OPTION_KEYS[key]
    text = _text(fields[key], key) if key in fields else known[0]
    if text not in known:
        raise _FileProblem(fields[key], f"{key} is {text!r}. {suggest(text, filter(None, known))}")
    return text


def _flag(fields: dict[str, Node], key: str, default: bool) -> bool:
    text = _text(fields[key], key) if key in fields else str(default)
    if (flag := yaml.constructor.SafeConstructor.bool_values.get(text.lower())) is None:
        raise _FileProblem(fields[key], f"{key} is {text!r}. Write true or false.")
    return flag


def _keeps_lines(node: Node) -> bool:
    """Only a literal block has one line of the file for each line of the text."""
    return getattr(node, "style", None) == "|"


def _text_line(node: Node) -> int:
    """The line of a scalar's first character; a block's text starts below its `|` or `>`."""
    return _line(node) + (getattr(node, "style", None) in ("|", ">"))


def _line(at: Node | yaml.Event) -> int:
    return int(at.start_mark.line) + 1 if at.start_mark else 1
