"""All that opens what users stored with earlier releases."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    from .experiment.specs import Experiment, TaskSpec


# Defaults

# What 0.2.0 and 0.3.0 did where an experiment's files say nothing.
OLD_DEFAULTS: dict[str, Any] = {
    "field_limit": 2048,
    "missing": "print",
    "integer_labels": "positions",
    "cut": "end",
    "gate": False,
    "rate": "t0",
    "glob_rate": "examples",
    "count_rows": "all",
    "wrong_prompts": "keep",
}
# The field of `Prompt` that each of those sets, and its old value.
_OLD_PROMPT: dict[str, tuple[str, Any]] = {
    "field_limit": ("field_limit", OLD_DEFAULTS["field_limit"]),
    "missing": ("prints_missing", True),
    "integer_labels": ("labels_are_positions", True),
    "cut": ("cuts_end", True),
}


@overload
def with_old_defaults(spec: Experiment, keys: Collection[str] = ...) -> Experiment: ...
@overload
def with_old_defaults(spec: TaskSpec, keys: Collection[str] = ...) -> TaskSpec: ...
def with_old_defaults(
    spec: Experiment | TaskSpec, keys: Collection[str] = tuple(OLD_DEFAULTS)
) -> Experiment | TaskSpec:
    """The spec as 0.3.0 read the same files. With `keys`, only those defaults are put back."""
    from .experiment.config import DEFAULTS
    from .experiment.loading import build
    from .experiment.specs import TaskSpec

    if not isinstance(spec, TaskSpec):
        old = build(spec.argument, {**DEFAULTS, **{key: OLD_DEFAULTS[key] for key in keys}})
        return old.with_changes(vocabulary=spec.vocabulary, model=spec.model)
    unset = spec.dataset.defaulted.intersection(keys)
    if spec.prompt.shape:  # A shape's fields were never cut.
        unset -= {"field_limit"}
    prompt = replace(spec.prompt, **dict(_OLD_PROMPT[key] for key in unset & _OLD_PROMPT.keys()))
    dataset = replace(spec.dataset, gated=False) if "gate" in unset else spec.dataset
    return replace(spec, prompt=prompt, dataset=dataset)


def changed_defaults(task: TaskSpec) -> dict[str, str]:
    """The new defaults that may change a task's examples, each with the line that undoes it."""
    return {
        key: f"{key} = {json.dumps(OLD_DEFAULTS[key])}"
        for key in _OLD_PROMPT
        if with_old_defaults(task, [key]).prompt != task.prompt
    }
