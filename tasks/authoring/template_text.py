"""Adds templates to a user's templates.yaml, leaving the existing text unchanged."""

import re
import shutil
import textwrap
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..prompts.library.files import MAX_BYTES, parse_templates
from ..prompts.prompt import Template
from ..system.errors import TemplateError
from ..system.files import atomic_path

_LIST_START = re.compile(r"(?m)^\ufeff?templates:[ \t]*(#.*|\r)?\n")
_FIRST_ITEM = re.compile(r"(?m)^( *)([^\s#])")
_NO_TEMPLATES = re.compile(r"\ufeff?(?:\s|#.*+)*+(templates:(?:\s|#.*+)*+)?")
# What YAML would take for a line break in a block, and empty lines at a block's end.
_UNFIT_FOR_BLOCK = re.compile(r"[\x85\u2028\u2029]|\n\n\Z")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = '"' if _UNFIT_FOR_BLOCK.search(text) else "|" if re.search("[\n{]", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_names(self, names: tuple[str, ...]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", names, flow_style=True)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(tuple, _Dumper.represent_names)


def yaml_text(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)


def is_blank(path: Path) -> bool:
    """Whether the file is missing, or was started and holds no template yet."""
    return not path.exists() or bool(_NO_TEMPLATES.fullmatch(path.read_text("utf-8", "replace")))


def add_templates(path: Path, credited: Sequence[tuple[Template, str]]) -> None:
    """Writes each template under its comment, first in the file's list and in its layout.

    The file must be blank, or one that `read_templates` accepts.
    """
    text = ""
    if path.exists():
        with path.open("r+b") as file:  # A file that the user made read-only is refused.
            text = file.read().decode()
    newline = "\r\n" if "\r\n" in text else "\n"
    before: tuple[Template, ...] = ()
    if blank := _NO_TEMPLATES.fullmatch(text):
        text += newline if text.removeprefix("\ufeff") and not text.endswith("\n") else ""
        text += "" if blank[1] else f"templates:{newline}"
    else:
        before = parse_templates(text, path)
    start = _LIST_START.search(text)
    at = start.end() if start else len(text)
    first = _FIRST_ITEM.search(text, at)
    indent, short = (first[1], first[2] == "-") if first else ("  ", True)
    entries = "".join(_entry(template, comment, short) for template, comment in credited)
    extended = text[:at] + textwrap.indent(entries, indent).replace("\n", newline) + text[at:]
    wanted = {*before, *(template for template, _ in credited)}
    # Reading it back proves that every template, old or new, renders as it did.
    with suppress(TemplateError):
        if len(extended.encode()) <= MAX_BYTES and set(parse_templates(extended, path)) == wanted:
            return replace_text(path, extended)
    raise TemplateError(
        f"{path}: cannot add to it without rewriting it, so it is unchanged. It needs "
        f"'templates:' on a line of its own, and at most {MAX_BYTES:,} bytes. Or add this "
        f"yourself:\n{entries}"
    )


def _entry(template: Template, comment: str, short: bool) -> str:
    fields: dict[str, Any] = {"name": template.name, "jinja": template.jinja}
    if template.answer_choices:
        fields["answer_choices"] = template.answer_choices
    if template.options:
        fields |= {key: getattr(template, key) for key in ("options", "answer", "shuffle_choices")}
    lists = {"metrics": template.metrics, "languages": template.languages}
    metadata: dict[str, Any] = {key: items for key, items in lists.items() if items}
    metadata["original_task"] = template.original_task
    key = str(uuid.uuid5(uuid.NAMESPACE_OID, template.name))
    entry = [fields | metadata] if short else {key: fields | {"metadata": metadata}}
    return f"# {' '.join(comment.split())}\n{yaml_text(entry)}"


def replace_text(path: Path, text: str) -> None:
    """Writes a file that users edit. A link to it, and its permissions, stay as they are."""
    with atomic_path(path.resolve()) as scratch:
        scratch.write_bytes(text.encode())
        if path.exists():
            shutil.copymode(path, scratch)
