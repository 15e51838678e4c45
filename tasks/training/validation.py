"""How well the model does on examples that it is not trained on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa

from ..evaluation.model_answers import ModelAnswers
from ..evaluation.results import Results
from ..evaluation.run import evaluate
from ..evaluation.selection import TaskSelection
from ..examples.arrays import list_lengths, without_skipped
from ..examples.kinds import format_of
from ..examples.kinds.base import Format
from ..examples.kinds.layout import Placed
from ..examples.lazy import LazySplit
from ..examples.parts import all_parts
from ..examples.row_batches import sample_rows
from ..experiment.selection import select_tasks
from ..experiment.specs import Experiment, TaskSpec
from ..models.backend import ModelOptions
from ..models.torch_backend import TorchBackend
from ..prompts.prompt import NO_LABEL
from ..system import log
from ..system.errors import ModelError, SourceError, TrainingError, option
from ..system.progress import progress
from ..system.randomness import derive_key
from .model import Batch, Loss, TrainableModel
from .options import TrainOptions
from .state import Evaluation


class Validation:
    """Evaluates on the same examples at every step, whatever the seed."""

    def __init__(
        self,
        trainable: TrainableModel,
        experiment: Experiment,
        tasks: Sequence[TaskSpec],
        lengths: Mapping[str, int],
        options: TrainOptions,
    ) -> None:
        self._loss = trainable.loss
        asking = ModelOptions(max_input_tokens=lengths.get("inputs") or lengths["tokens"])
        backend = TorchBackend(trainable.model, trainable.encoder, asking)
        self._answers = ModelAnswers(lambda: backend, asking)
        scored = select_tasks(experiment, options.eval or ())
        trained = {task.dataset.label: "this run" for task in tasks}
        self._scored = TaskSelection(experiment, scored, None, options.eval_limit, trained)
        by_dataset = defaultdict(list)
        for task in tasks:
            by_dataset[task.dataset.label].append(task)
        self._batches = {
            dataset: list(batches_of(examples, options.micro_batch_size, format_of(prompts[0])))
            for dataset, prompts in by_dataset.items()
            if (examples := list(_held_out(prompts, options.eval_limit, lengths)))
        }
        if without := [dataset for dataset in by_dataset if dataset not in self._batches]:
            log.warn(
                f"no validation loss for {', '.join(without)}: no labelled split other than train."
            )

    def run(self, step: int) -> Evaluation:
        """A task that cannot be scored is an error at step 0, and later a warning."""
        try:
            results = evaluate(self._scored, self._answers)
        except ModelError as error:
            results = Results(failures={task.name: str(error) for task in self._scored.tasks})
        if results.failures and step == 0:
            task, problem = next(iter(results.failures.items()))
            raise TrainingError(f"{option('eval')} cannot score {task}: {problem}")
        for problem in dict.fromkeys(results.failures.values()):
            log.warn(problem)
        return Evaluation(step, self._losses(), [asdict(result) for result in results.datasets])

    def _losses(self) -> dict[str, float]:
        losses = {}
        with progress("Validation loss", len(self._batches)) as advance:
            for dataset, batches in self._batches.items():
                losses[dataset] = mean_loss(self._loss, batches)
                advance(1)
        return losses


def mean_loss(loss: Loss, batches: Sequence[Batch]) -> float:
    tokens = sum(int(loss.tokens(batch).sum()) for batch in batches)
    return sum(float(loss.measure(batch).sum()) for batch in batches) / max(1, tokens)


def _held_out(
    prompts: Sequence[TaskSpec], limit: int, lengths: Mapping[str, int]
) -> Iterator[pa.Table]:
    """The labelled examples of `limit` sampled rows of a dataset, dealt to its prompts in turn.

    They are cut as in training.
    """
    dataset = prompts[0].dataset
    try:
        split = dataset.source.eval_split()
    except SourceError:
        return
    if split == "train":
        return
    key = derive_key("validation", dataset.label)
    for number, task in enumerate(prompts):
        reader = LazySplit(task, split)
        size = len(reader.rows)
        columns = reader.format.uncut_columns(reader.format.model_columns)
        for turns in reader.growing_batches(range(number, min(size, limit), len(prompts))):
            table = reader.of_rows(sample_rows(reader.rows, turns, key)).table
            labelled = [text != NO_LABEL for text in table["targets_pretokenized"].to_pylist()]
            if any(labelled):
                cut = reader.cut(all_parts(reader, table.select(columns).filter(labelled)), lengths)
                if len(cut := without_skipped(cut)):
                    yield cut


def batches_of(parts: list[pa.Table], size: int, format: Format) -> Iterator[Batch]:
    """Batches with one example in each row, grouped by similar length."""
    examples = pa.concat_tables(parts)
    lengths = list_lengths(examples[format.model_columns[0]])
    examples = examples.take(np.argsort(lengths, kind="stable"))
    for start in range(0, len(examples), size):
        group = examples[start : start + size]
        widths = {
            side: int(list_lengths(group[column]).max(initial=1))
            for side, column in format.sides.items()
        }
        yield format.arrays(Placed(group, np.ones(len(group), np.int64)), widths, pack=True)
