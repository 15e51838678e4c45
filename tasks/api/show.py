"""`promptmix.show`."""

from dataclasses import dataclass, replace
from typing import Any

from ..checks.gate import gate_warnings
from ..examples.lazy import LazySplit
from ..examples.limits import given_limits, prompt_format_of
from ..examples.preview import Preview, preview_task
from ..experiment.loading import ExperimentLike
from ..experiment.selection import select_tasks
from ..system.errors import SourceError, TemplateError, counted
from ..system.option_types import Names, PathLike, Positive, listed
from ..system.results import Table
from ..vocabulary.spec import PromptFormat
from .command import command, open_experiment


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
        return f"{counted(examples, 'example')} of {tasks}{failed}"

    def all_warnings(self) -> list[str]:
        return list(dict.fromkeys(text for task in self.tasks for text in task.warnings))

    def all_errors(self) -> list[str]:
        return self.errors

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


@command
def show(
    names: Names,
    experiment: ExperimentLike | None = None,
    *,
    n: Positive = 3,
    split: str | None = None,
    model: PathLike | None = None,
    prompt_format: PromptFormat | None = None,
    inputs_length: Positive | None = None,
    targets_length: Positive | None = None,
    length: Positive | None = None,
) -> Shown:
    """The first examples of tasks, with their choices, right answers and token counts.

    Args:
        names: Tasks, mixtures or globs of either. A twin shows the examples that it is made from.
        experiment: Anything that `load` takes. [default: as on the command line]
        n: Examples of each task.
        split: The split to read. [default: train, or else the evaluation split]
        model: Use this model's tokens: a name on the Hugging Face Hub, or a folder. [default: the
            experiment's model, or else its vocabulary]
        prompt_format: How text becomes the model's tokens. [default: what suits the model]
        inputs_length: Cut an encoder-decoder's inputs to this many tokens, as training does.
        targets_length: The same for its targets.
        length: The same for a decoder-only model's whole example.

    Returns:
        The examples by task, and in `errors` why any task cannot be read.
    """
    loaded = open_experiment(experiment, model, prompt_format)
    limits = given_limits(loaded.model, inputs_length, targets_length, length)
    tasks = select_tasks(loaded, listed(names))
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
