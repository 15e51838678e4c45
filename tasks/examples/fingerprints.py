"""Digests of everything that decides a task's examples."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

from ..experiment.specs import TaskSpec
from ..prompts.prompt import N_TOKENS, PLAIN_SHOTS
from ..prompts.rows import match_columns
from ..prompts.shapes import SHAPES
from ..sources import Rows
from ..system.errors import SourceError
from ..system.migrations import fingerprint_marks, has_other_tokens
from ..vocabulary import load_tokenizer
from .exclusions import LISTED, excluded_rows
from .kinds import format_of
from .labels import numeric_label_names

# Raise this when the same recipe and rows would give other bytes, or a stored layout changes.
FORMAT_VERSION = 1
# Marks the tasks to which 0.3.0 gave other ids or labels under a decoder-only model.
_TOKENS_RULE = 2
# The label of a folder of audio clips has this in place of a task's recipe.
AUDIO_RECIPE = "audio"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def recipe(task: TaskSpec, *, text_only: bool = False) -> dict[str, str]:
    """A digest of each part of how rows become examples, so that a change can be named.

    It needs no dataset, and is the same for a task and its twin. With `text_only`, it has only
    the parts that decide the text.
    """
    prompt, template = task.prompt, task.prompt.template
    parts: dict[str, Any] = {
        "template": [template.jinja, template.answer_choices],
        **({} if text_only else format_of(task).recipe()),
        "seed": [prompt.seed, *prompt.dataset_key, template.name],
        "settings": {"field_limit": prompt.field_limit, **asdict(prompt.answers)},
    }
    # Only when set, so that a new setting does not outdate what is stored.
    if prompt.shape:
        parts["settings"]["shape"] = [prompt.shape, SHAPES[prompt.shape].version]
    if template.options:
        parts["template"] += [template.options, template.answer, template.shuffle_choices]
    if prompt.order:
        parts["settings"]["order"] = prompt.order
    if "prompt format" in parts and not prompt.is_of_old_run and has_other_tokens(task):
        parts["prompt format"] = [parts["prompt format"], _TOKENS_RULE]
    if prompt.where:
        parts["settings"]["where"] = prompt.where
    if prompt.system:
        parts["settings"]["system"] = prompt.system
    if prompt.template_kwargs:
        parts["settings"]["chat_template_kwargs"] = prompt.template_kwargs
    if prompt.several_targets:
        parts["settings"]["several_targets"] = True
    if not prompt.prints_missing:
        parts["settings"]["missing"] = "drop"
    if not prompt.labels_are_positions and numeric_label_names(prompt):
        parts["settings"]["integer_labels"] = "auto"
    if prompt.shots:
        parts["settings"]["shots"] = prompt.shot_counts or prompt.shots
    if prompt.shot_format != PLAIN_SHOTS:
        parts["settings"]["shot_format"] = prompt.shot_format
    if prompt.uses_segmenter:
        from ..segmenter import default_model_fingerprint

        parts["settings"]["segmenter"] = default_model_fingerprint()
    if prompt.fit_length:
        # The vocabulary then decides the text as well as the ids.
        parts["settings"]["fit"] = [prompt.fit_length, load_tokenizer(task.tokens).fingerprint]
    if prompt.speech:
        parts["settings"]["speech"] = True
    if left_out := task.dataset.left_out:
        parts["settings"]["left_out"] = left_out.digest
    return {name: digest(value) for name, value in parts.items()}


def data_fingerprint(task: TaskSpec, split: str, rows: Rows) -> str:
    """A digest of the split's rows and, for a few-shot task, of the demonstrations' rows."""
    read = [rows, training_rows(task)] if task.prompt.shots else [rows]
    parts = [each.fingerprint for each in read]
    parts += fingerprint_marks(task, split, read)
    if task.prompt.filters_by_length and not match_columns([N_TOKENS], rows.columns):
        parts.append(
            digest(format_of(task).recipe())
        )  # The tokens then decide which rows are kept.
    excluded = excluded_rows(task.dataset, "train" if task.prompt.shots else split, read[-1])
    # The recipe has those that are listed. A split that loses no other keeps its fingerprint.
    parts += (digest(why, split, x.tolist()) for why, x in excluded.items() if why != LISTED)
    return digest(*parts) if len(parts) > 1 else parts[0]


def training_rows(task: TaskSpec) -> Rows:
    source = task.dataset.source
    if "train" not in source.splits():
        raise SourceError(
            f"{task.dataset.place}: {task.dataset.label} has no train split to draw the shots of "
            f"{task.name} from. Add one, or exclude the task."
        )
    return source.open("train")
