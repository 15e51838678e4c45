"""Digests of everything that decides a task's examples."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

from ..experiment.specs import TaskSpec
from ..vocabulary import load_encoder

# Raise this when the same recipe and rows would give other bytes, or a stored layout changes.
FORMAT_VERSION = 1


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def recipe(task: TaskSpec) -> dict[str, str]:
    """A digest of each part of how rows become examples, so that a change can be named.

    It needs no dataset, and is the same for a task and its twin.
    """
    prompt, template = task.prompt, task.prompt.template
    parts: dict[str, Any] = {
        "template": [template.jinja, template.answer_choices],
        "vocabulary": load_encoder(task.vocabulary).fingerprint,
        "seed": [prompt.seed, *prompt.dataset_key, template.name],
        "settings": {"field_limit": prompt.field_limit, **asdict(prompt.answers)},
    }
    return {name: digest(value) for name, value in parts.items()}


def recipe_fingerprint(task: TaskSpec) -> str:
    return digest(recipe(task))


def split_fingerprint(task: TaskSpec, rows_fingerprint: str) -> str:
    return digest(FORMAT_VERSION, recipe(task), rows_fingerprint)
