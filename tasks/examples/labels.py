"""Whether a task's labels, where they are numbers saved as text, name choices or positions.

One row cannot tell: among the choices 1 to 5, "2" is the second if the labels run from "1", and the
third if they run from "0". So the other rows decide, once for all splits.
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
from ..sources.records import recall, record_path, remember

if TYPE_CHECKING:
    from ..sources import Rows

_PICKED_BY = re.compile(r"answer_choices[\s)]*\[[\s(]*(\w+)[\s)]*\]")
_ASSIGNS = r"\{%[-+]?\s*((set|for)[\w\s,()]*|(with|macro|call)[^%]*)"
_BATCH_ROWS = 1024


def label_reading(task: TaskSpec, rows: Rows) -> Reading:
    """For the task's labels in `rows`, which are those of one of its splits."""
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


def _has_numbers(prompt: Prompt, rows: Rows) -> bool:
    """False where no label can be both a number in text and a choice. It reads no row."""
    import pyarrow as pa

    from ..prompts.rows import match_columns

    fixed = prompt.fixed_choices
    if not prompt.has_choices or (fixed and not any(re.fullmatch(NUMBER, x) for x in fixed)):
        return False
    text = f"{prompt.template.jinja} {prompt.answers.references}"
    names = {name for name in _PICKED_BY.findall(text) if not name.isdigit()}
    # What the template sets itself may be of any type.
    if any(re.search(rf"{_ASSIGNS}\b{name}\b", text) for name in names):
        return True
    schema = rows.read(0, 0, match_columns(names, rows.columns).values()).schema
    return not all(map(pa.types.is_primitive, schema.types))


def _clues(prompt: Prompt, rows: Rows) -> set[Clue]:
    template = prompt.template
    key = (template.jinja, template.answer_choices, prompt.answers.references, prompt.seed)
    note = record_path("labels", *key, rows.fingerprint)
    if not isinstance(clues := recall(note), list):
        clues = sorted(_render_all(prompt, rows))
        with suppress(SourceError):  # The note only saves time.
            remember(note, clues)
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
            values = read_batch(rows, numbers, renderer.names).values
            list(renderer.outcomes(zip(numbers, values, strict=True)))
            advance(len(numbers))
    return renderer.picker.clues
