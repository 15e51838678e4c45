"""Decides what no single row can tell about a task's labels.

Among the choices 1 to 5, the label 2 is the second if the labels start at 1, and the third if they
start at 0. So all rows decide together, once for all splits.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import astuple, replace
from itertools import chain
from typing import TypeVar, cast

import pyarrow as pa

from ..experiment.specs import TaskSpec
from ..prompts.jinja.labels import NUMBER, Clue, Labels, Reading
from ..prompts.prompt import NO_LABEL, Prompt
from ..prompts.renderer import Renderer
from ..prompts.rows import RowBatch, match_columns, read_batch
from ..prompts.template_reader import TemplateReader
from ..sources import Rows
from ..system.errors import SourceError, TemplateError
from ..system.home_cache import cached, record_path
from ..system.progress import progress
from .row_batches import growing_batches

_PICKED_BY = re.compile(r"answer_choices[\s)]*\[[\s(]*(\w+)[\s)]*\]")
_ASSIGNS = r"\{%[-+]?\s*((set|for)[\w\s,()]*|(with|macro|call)[^%]*)"
_FIRST_BATCH_ROWS = 8
_Fact = TypeVar("_Fact")


def read_labels(task: TaskSpec, split: str, rows: Rows, shots: Rows | None = None) -> Labels:
    """How to read the labels in `rows`, the task's split, and in the rows of its demonstrations."""
    read = [rows] if shots is None else [rows, shots]
    # Prefer any reading to "text", which is also the default where the reading does not matter.
    digits = min((_digits(task, each) for each in read), key=lambda reading: reading == "text")
    labels = Labels(digits, any(_integers_name_choices(task, each) for each in read))
    if split == "train" or task.prompt.prints_missing or _has_a_label(task.prompt, rows, labels):
        return labels
    # A test set, published without labels. Its inputs are needed, to submit predictions.
    return replace(labels, keeps_unlabelled=True)


def reads_digits_as_text(task: TaskSpec, rows: Rows) -> bool:
    """Whether any example differs from what it would be if digits in a text were a position."""
    if not _may_have_digits(task.prompt, rows):
        return False
    clues = _clues(task.prompt, rows)
    return "number" in clues or ("both" in clues and _digits(task, rows) != "position")


def _digits(task: TaskSpec, rows: Rows) -> Reading:
    if not _may_have_digits(task.prompt, rows) or "both" not in _clues(task.prompt, rows):
        return "text"
    clues = set[Clue]().union(*(_clues(task.prompt, each) for each in _all_splits(task)))
    if "position" not in clues:
        return "text"
    return "unclear" if clues & {"word", "number"} else "position"


def _integers_name_choices(task: TaskSpec, rows: Rows) -> bool:
    """Whether each numeric label of each split is a choice's text, and that changes a target."""
    prompt, names = task.prompt, numeric_label_names(task.prompt)
    if prompt.labels_are_positions or not names or _sets_any(prompt, names):
        return False
    fixed = prompt.written_choices
    if fixed and all(choice == str(position) for position, choice in enumerate(fixed)):
        return False
    if rows.class_names.keys() & set(match_columns(names, rows.columns).values()):
        return False
    clues = set[Clue]()
    for each in chain([rows], _all_splits(task)):
        clues |= _clues(prompt, each)
        if "unnamed" in clues or (each is rows and clues & {"word", "position"}):
            return False
    return "named elsewhere" in clues


def _all_splits(task: TaskSpec) -> Iterator[Rows]:
    for split in task.dataset.source.splits():
        with suppress(SourceError):  # Reading that split reports it.
            yield task.dataset.source.open(split)


def numeric_label_names(prompt: Prompt) -> set[str]:
    """The variables that pick a choice, if a choice can be a number."""
    fixed = prompt.written_choices
    if not prompt.has_choices or (fixed and not any(re.fullmatch(NUMBER, x) for x in fixed)):
        return set()
    text = f"{prompt.template.jinja} {prompt.answers.references}"
    return {name for name in _PICKED_BY.findall(text) if not name.isdigit()}


def _sets_any(prompt: Prompt, names: set[str]) -> bool:
    text = f"{prompt.template.jinja} {prompt.answers.references}"
    return any(re.search(rf"{_ASSIGNS}\b{name}\b", text) for name in names)


def _may_have_digits(prompt: Prompt, rows: Rows) -> bool:
    """Whether a label could be a number stored as text that is also a choice. Reads no rows."""
    if not (names := numeric_label_names(prompt)):
        return False
    # What the template sets itself may be of any type.
    if _sets_any(prompt, names):
        return True
    schema = rows.read(0, 0, match_columns(names, rows.columns).values()).schema
    return not all(map(pa.types.is_primitive, schema.types))


def _clues(prompt: Prompt, rows: Rows) -> set[Clue]:
    def find() -> list[Clue]:
        clues = set[Clue]()
        has_digits = _may_have_digits(prompt, rows)
        with suppress(TemplateError):  # Making the examples reports it.
            for renderer, batch in _batches(prompt, rows, Labels()):
                cast(TemplateReader, renderer.reader).picker.clues = clues
                renderer.decide(batch)
                if "unnamed" in clues and not has_digits:
                    break
        return sorted(clues)

    return set(_remembered("clues", prompt, rows, find))


def _has_a_label(prompt: Prompt, rows: Rows, labels: Labels) -> bool:
    """Also true if no row gives an example at all, or if one fails."""

    def find() -> bool:
        has_examples = False
        try:
            for renderer, batch in _batches(prompt, rows, replace(labels, keeps_unlabelled=True)):
                rendered = renderer.render(batch)
                if rendered.outside or any(target != NO_LABEL for target in rendered.targets):
                    return True
                has_examples |= bool(rendered.rows)
        except (TemplateError, SourceError):
            return True
        return not has_examples

    return _remembered(["has a label", astuple(labels)], prompt, rows, find)


def _remembered(what: object, prompt: Prompt, rows: Rows, find: Callable[[], _Fact]) -> _Fact:
    template = prompt.template
    key = (template.name, template.jinja, template.answer_choices, astuple(prompt.answers))
    what = [what, template.options, template.answer]
    settings = (prompt.seed, prompt.dataset_key, prompt.where, prompt.shape, prompt.several_targets)
    path = record_path("labels", what, key, settings, prompt.prints_missing, rows.fingerprint)
    return cached(path, find)


def _batches(prompt: Prompt, rows: Rows, labels: Labels) -> Iterator[tuple[Renderer, RowBatch]]:
    """Small batches first, since the first rows nearly always settle the question."""
    renderer = Renderer(replace(prompt, speech=False), labels)
    with progress(f"Reading the labels of {prompt.template.name}", len(rows)) as advance:
        for numbers in growing_batches(range(len(rows)), rows.row_bytes, _FIRST_BATCH_ROWS):
            yield renderer, read_batch(rows, numbers, renderer.names)
            advance(len(numbers))
