"""Distinguishes the speech marker that a template wrote from the same text in the data."""

from ...errors import TemplateError
from ...speech.markers import MARKER
from ..template import Template

# Stands for the template's own marker while it runs.
HIDDEN_MARKER = "7c1f0b6e52a94d38b0e4a97d6c35f218"


def hide_marker(jinja: str) -> str:
    return jinja.replace(MARKER, HIDDEN_MARKER)


def reveal_marker(inputs: str, target: str, template: Template, row: int) -> tuple[str, int]:
    """The input, and where its marker starts. A row has one clip, so there must be one."""
    count, in_target = inputs.count(HIDDEN_MARKER), HIDDEN_MARKER in target
    if count != 1 or in_target:
        found = f"{MARKER} in the target" if in_target else f"{count} {MARKER} markers"
        raise TemplateError(
            f"{template.path}:{template.line}: template {template.name!r} gives {found} on "
            f"row {row} (counted from 0), which has 1 clip. Write {MARKER} once, before |||."
        )
    return inputs.replace(HIDDEN_MARKER, MARKER), inputs.index(HIDDEN_MARKER)
