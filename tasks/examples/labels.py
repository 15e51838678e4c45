"""Decides whether a label such as "2", stored as text, is a choice's text or its position.

One row cannot tell. Among the choices 1 to 5, "2" is the second if the labels start at "1", and the
third if they start at "0". So all rows decide together, once for all splits.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import SourceError, TemplateError
from ..experiment.specs import TaskSpec
from ..progress import progress
from ..prompts.labels import NUMBER, Clue, Reading
from ..prompts.prompt import Prompt
from ..sources.records import recall, record_path, remember_if_possible

if TYPE_CHECKING:
    from ..prompts.renderer import Renderer
    from ..sources import Rows

_PICKED_BY = re.compile(r"answer_choices[\s)]*\[[\s(]*(\w+)[\s)]*\]")
_ASSIGNS = r"\{%[-+]?\s*((set|for)[\w\s,()]*|(with|macro|call)[^%]*)"
_BATCH_ROWS = 1024
_SAMPLED_BYTES = 2**22


def label_reading(task: TaskSpec, rows: Rows) -> Reading:
    """How to read the task's labels in `rows`, which is one of its splits."""
    if not _has_numbers(task.prompt, rows) or "both" not in _clues(task.prompt, rows):
        return "text"
    clues, source = set[Clue](), task.dataset.source
    for split in source.splits():
        with suppress(SourceError):  # Reading that split reports it.
            clues |= _clues(task.prompt, source.open(split))
    if "position" not in clues:
        return "text"
    return "unclear" if clues & {"word", "number"} else "position"


def reads_numbers_as_text(task: TaskSpec, rows: Rows) -> bool:
    """Whether any example differs from what it would be if every number were a position."""
    if not _has_numbers(task.prompt, rows):
        return False
    clues = _clues(task.prompt, rows)
    return "number" in clues or ("both" in clues and label_reading(task, rows) != "position")


def integer_label_warning(renderer: Renderer, rows: Rows) -> str | None:
    """A warning if integer labels look like the choices' texts, as 1 to 5 for the choices 1 to 5.

    Integers are always read as positions, and quoting them in a CSV file does not make them text.
    """
    from .text import read_batch

    prompt, template = renderer.prompt, renderer.prompt.template
    if not len(rows) or not _label_names(prompt) - rows.class_names.keys():
        return None
    picks = renderer.picker.integers = []
    try:
        # Try a few rows first: they nearly always have a label that is not among the choices.
        for count in (4, min(_BATCH_ROWS, 1 + _SAMPLED_BYTES // rows.row_bytes)):
            numbers = list(range(0, len(rows), -(-len(rows) // count)))
            list(renderer.outcomes(read_batch(rows, numbers, renderer.names)))
            if not picks or any(str(label) not in choices for label, choices in picks):
                return None
    except SourceError:
        return None  # Making the examples reports it.
    finally:
        renderer.picker.integers = None
    for label, choices in picks:
        if 0 <= label < len(choices) and choices[label] != str(label):
            return (
                f"{template.path}:{template.line}: template {template.name!r} takes the label "
                f"{label} as a position, which gives {choices[label]!r}, but the labels look like "
                "the choices themselves. If they are, write {{ label }} as the target; if not, "
                "{{ answer_choices[label | int] }}."
            )
    return None


def may_pick_numbers(prompt: Prompt) -> bool:
    return bool(_label_names(prompt))


def _label_names(prompt: Prompt) -> set[str]:
    """The variables that pick a choice, if a choice can be a number."""
    fixed = prompt.fixed_choices
    if not prompt.has_choices or (fixed and not any(re.fullmatch(NUMBER, x) for x in fixed)):
        return set()
    text = f"{prompt.template.jinja} {prompt.answers.references}"
    return {name for name in _PICKED_BY.findall(text) if not name.isdigit()}


def _has_numbers(prompt: Prompt, rows: Rows) -> bool:
    """Whether a label could be a number stored as text that is also a choice. Reads no rows."""
    import pyarrow as pa

    from ..prompts.rows import match_columns

    if not (names := _label_names(prompt)):
        return False
    text = f"{prompt.template.jinja} {prompt.answers.references}"
    # What the template sets itself may be of any type.
    if any(re.search(rf"{_ASSIGNS}\b{name}\b", text) for name in names):
        return True
    schema = rows.read(0, 0, match_columns(names, rows.columns).values()).schema
    return not all(map(pa.types.is_primitive, schema.types))


def _clues(prompt: Prompt, rows: Rows) -> set[Clue]:
    template = prompt.template
    key = (template.jinja, template.answer_choices, prompt.answers.references, prompt.seed)
    settings = filter(None, [prompt.where])
    note = record_path("labels", *key, *settings, rows.fingerprint)
    if not isinstance(clues := recall(note), list):
        clues = sorted(_render_all(prompt, rows))
        remember_if_possible(note, clues)
    return set(clues)


def _render_all(prompt: Prompt, rows: Rows) -> set[Clue]:
    from ..prompts.renderer import Renderer
    from .text import read_batch

    try:
        renderer = Renderer(replace(prompt, speech=False))
    except TemplateError:
        return set()  # Making the examples reports it, as it does a row that fails.
    with progress(f"Reading the labels of {prompt.template.name}", len(rows)) as advance:
        for start in range(0, len(rows), _BATCH_ROWS):
            numbers = range(start, min(len(rows), start + _BATCH_ROWS))
            list(renderer.outcomes(read_batch(rows, numbers, renderer.names)))
            advance(len(numbers))
    return renderer.picker.clues
