"""`promptmix.show`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..checks.gate import gate_warnings
from ..errors import SourceError, TemplateError, UsageError
from ..examples.lazy import LazySplit
from ..examples.limits import given_limits, prompt_format_of
from ..examples.preview import Preview, preview_task
from ..experiment.files import experiment_by_default
from ..experiment.loading import load
from ..experiment.selection import select_tasks
from ..results import Table

if TYPE_CHECKING:
    from ..experiment.loading import ExperimentLike
    from ..vocabulary.spec import PromptFormat


@dataclass(frozen=True)
class Shown(Table):
    """The first examples of some tasks. `to_pandas` has a row for each example."""

    tasks: list[Preview]
    # Why the other tasks cannot be read.
    errors: list[str]
    # Both are None for the experiment's own vocabulary.
    model: str | None = None
    prompt_format: str | None = None

    def summary(self) -> str:
        examples = sum(len(task.examples) for task in self.tasks)
        failed = f", {len(self.errors):,} failed: {self.errors[0]}" if self.errors else ""
        tasks = self.tasks[0].name if len(self.tasks) == 1 else f"{len(self.tasks):,} tasks"
        return f"{examples:,} example{'s' * (examples != 1)} of {tasks}{failed}"

    def payload(self) -> dict[str, Any]:
        about = {"model": self.model, "prompt_format": self.prompt_format} if self.model else {}
        return {"tasks": self.tasks, "errors": self.errors, **about}

    def records(self) -> list[dict[str, Any]]:
        names = ("row", "inputs", "targets", "answer_choices", "inputs_tokens", "targets_tokens")
        return [
            {"task": task.name} | {name: getattr(example, name) for name in (*names, "lost")}
            for task in self.tasks
            for example in task.examples
        ]


def show(
    names: str | Sequence[str],
    experiment: ExperimentLike | None = None,
    *,
    n: int = 3,
    split: str | None = None,
    model: str | os.PathLike[str] | None = None,
    prompt_format: PromptFormat | None = None,
    inputs_length: int | None = None,
    targets_length: int | None = None,
    length: int | None = None,
) -> Shown:
    """The first examples of tasks, with their choices, right answers and token counts.

    Args:
        names: Tasks, mixtures or globs. A twin shows the examples that it is made from.
        experiment: Anything that `load` takes. The default is that of the command line.
        n: The number of examples of each task.
        split: By default `train`, or else the evaluation split.
        model: A Hugging Face model, whose ids and labels each example then has.
        prompt_format: As in `stream`.
        inputs_length: Cuts an encoder-decoder's inputs to this many tokens, as training does.
        targets_length: The same for its targets.
        length: The same for a decoder-only model's whole example.

    Returns:
        The examples by task, and in `errors` why any task cannot be read.
    """
    if n < 1:
        raise UsageError(f"n is {n}, but must be 1 or more")
    loaded = load(experiment_by_default() if experiment is None else experiment)
    loaded = loaded.with_model(model, prompt_format)
    limits = given_limits(loaded.model, inputs_length, targets_length, length)
    tasks = select_tasks(loaded, [names] if isinstance(names, str) else names)
    previews, errors = {}, []
    for base in {task.base.name: task.base for task in tasks}.values():
        try:
            previews[base.name] = preview = preview_task(base, split, n, limits)
            preview.warnings.extend(gate_warnings(loaded, LazySplit(base, preview.split)))
        except (SourceError, TemplateError) as error:
            errors.append(str(error))
    shown = [replace(previews[t.base.name], name=t.name) for t in tasks if t.base.name in previews]
    if not loaded.model.name:
        return Shown(shown, errors)
    return Shown(shown, errors, loaded.model.name, prompt_format_of(loaded.model))
