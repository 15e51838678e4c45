"""`promptmix.trace`."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..examples.kinds.base import Piece
from ..examples.lazy import LazySplit, Request
from ..examples.preview import describe
from ..examples.text import text_schema
from ..experiment.loading import ExperimentLike, load
from ..experiment.specs import Experiment
from ..mixing.failing_rows import take_skipping
from ..mixing.member import Member
from ..system.errors import PromptmixError, TrainingError, counted, option
from ..system.extras import require_extra
from ..system.option_types import PathLike, Positive
from ..system.progress import progress
from ..system.results import Table
from ..training.folder import RunFolder
from ..training.trace import Setup, read_step, text_fingerprint
from .command import command


@dataclass
class TracedExample:
    task: str
    row: int
    loss_tokens: int
    # Both are means over its loss tokens: as the step measured it, and under the model named.
    training_loss: float
    loss: float | None = None
    # None if the task has changed since.
    inputs: str | None = None
    targets: str | None = None
    # With a decoder-only model, its tokens as text.
    pieces: list[Piece] = field(default_factory=list)


@dataclass(frozen=True)
class Trace(Table):
    """The examples of one step, in the order of its rows. `to_pandas` has a row for each."""

    step: int
    examples: list[TracedExample]
    warnings: list[str]

    def summary(self) -> str:
        tokens = sum(each.loss_tokens for each in self.examples)
        loss = sum(each.training_loss * each.loss_tokens for each in self.examples) / max(1, tokens)
        step = f"Step {self.step:,} of the log, or batches.sources({self.step - 1})"
        return f"{step}: {counted(len(self.examples), 'example')}, loss {loss:.4f}"

    def records(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in vars(each).items() if k != "pieces"} for each in self.examples]


@command
def trace(
    run: PathLike,
    experiment: ExperimentLike | None = None,
    *,
    step: Positive,
    model: PathLike | None = None,
) -> Trace:
    """The examples that one step of a run trained on, with their text and their losses.

    Args:
        run: The folder of a run, which need not have finished.
        experiment: Anything that `load` takes. [default: the run's, as it was at that step]
        step: The step, counted from 1 as in the log. A stream's `step` is one less.
        model: Also measure each example's loss under this model, such as a checkpoint.
    """
    folder = Path(run).expanduser()
    table, setup, record = read_step(folder, step)
    examples, by_task = [], defaultdict(list)
    for each in table.to_pylist():
        mean = each["loss"] / max(1, each["loss_tokens"])
        examples.append(TracedExample(each["task"], each["row"], each["loss_tokens"], mean))
        by_task[each["task"]].append((each["index"], examples[-1]))
    try:
        loaded = setup.load_experiment(record) if experiment is None else load(experiment)
    except PromptmixError as error:
        return Trace(step, examples, [f"no text, as the run's experiment does not load: {error}"])
    # A checkpoint has the tokenizer, even if the starting model is gone.
    tokens = setup.model and os.fspath(model or RunFolder(folder).latest_model() or setup.model)
    loaded = loaded.with_model(tokens, setup.prompt_format).with_changes(input_eos=setup.input_eos)
    measure, warnings = model and _open_measure(os.fspath(model), loaded), []
    with progress("Tracing", len(examples)) as advance:
        for name, own in by_task.items():
            try:
                split, made = _made_again(loaded, setup, name, [index for index, _ in own])
            except PromptmixError as error:
                warnings.append(f"no text for {name}: {error}")
                continue
            for number, (_, example) in enumerate(own):
                shown = describe(made[number : number + 1].to_pylist()[0], split)
                example.inputs, example.targets = shown.inputs, shown.targets
                example.pieces = getattr(shown, "pieces", [])
                if measure and "all" not in shown.lost:
                    example.loss = measure(made[number : number + 1], split)
                advance(1)
    return Trace(step, examples, warnings)


def _made_again(
    experiment: Experiment, setup: Setup, name: str, indices: list[int]
) -> tuple[LazySplit, pa.Table]:
    task = experiment.tasks.get(name)
    if not task or text_fingerprint(split := LazySplit(task, "train")) != setup.tasks[name]:
        raise TrainingError(
            "its data or template has changed since. Put that back, or name a copy of the old "
            f"experiment with {option('experiment')}."
        )
    columns = tuple(split.format.schema(text_schema(task.prompt)).names)
    distinct, places = np.unique(indices, return_inverse=True)
    made = take_skipping(Request(Member(task, split, None).split, distinct, columns), [])
    return split, split.cut(made, setup.lengths).take(places)


def _open_measure(name: str, experiment: Experiment) -> Callable[[pa.Table, LazySplit], float]:
    """A function that gives the mean loss of a table's examples."""
    require_extra("torch", "Measuring a loss", "torch", "transformers", "accelerate")
    from ..training.start import open_to_measure
    from ..training.validation import batches_of, mean_loss

    loss = open_to_measure(name, experiment).loss
    return lambda examples, split: mean_loss(loss, list(batches_of([examples], 1, split.format)))
