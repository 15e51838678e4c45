"""How well the model does on examples that it is not trained on."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import torch

from ..errors import SourceError
from ..evaluation.metrics import Truth
from ..evaluation.results import Results
from ..evaluation.run import evaluate
from ..examples.arrays import flat_values
from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..mixing.layouts import Placed, lay_out
from ..models import LanguageModel, ModelError, ModelOptions
from ..progress import progress
from ..randomness import derive_key, permute
from .errors import TrainingError
from .loss import Batch, SummedLoss, target_tokens
from .model import TrainableModel
from .recipe import Recipe, Schedule
from .state import Evaluation

_logger = logging.getLogger("promptmix")


class Validation:
    """The same examples at every step, whatever the seed."""

    def __init__(
        self,
        trainable: TrainableModel,
        tasks: Sequence[TaskSpec],
        recipe: Recipe,
        schedule: Schedule,
    ) -> None:
        self._model = trainable.model
        self._schedule = schedule
        options = ModelOptions(
            max_input_tokens=recipe.inputs_length, max_new_tokens=recipe.targets_length
        )
        self._language_model = LanguageModel(trainable.model, trainable.encoder, options)
        by_dataset = defaultdict(list)
        for task in dict.fromkeys(task.base for task in tasks):
            by_dataset[task.dataset.label].append(task)
        lengths = {"inputs": recipe.inputs_length, "targets": recipe.targets_length}
        self._batches = {
            dataset: list(_batches(examples, schedule.micro_batch_size, trainable.encoder.pad_id))
            for dataset, prompts in by_dataset.items()
            if (examples := list(_held_out(prompts, schedule.eval_limit, lengths)))
        }
        if without := [dataset for dataset in by_dataset if dataset not in self._batches]:
            message = "promptmix: no validation loss for %s: no labelled split other than train."
            _logger.warning(message, ", ".join(without))

    def run(self, step: int) -> Evaluation:
        """A task that cannot be scored stops a run at its start, but never costs it work."""
        tasks, limit = self._schedule.eval_tasks, self._schedule.eval_limit
        try:
            results = evaluate(tasks, lambda: self._language_model, limit=limit)
        except ModelError as error:
            results = Results(failures={task.name: str(error) for task in tasks})
        if results.failures and step == 0:
            task, problem = next(iter(results.failures.items()))
            raise TrainingError(f"--eval cannot score {task}: {problem}")
        for problem in dict.fromkeys([*results.warnings, *results.failures.values()]):
            _logger.warning("promptmix: %s", problem)
        return Evaluation(step, self._losses(), [asdict(result) for result in results.datasets])

    def _losses(self) -> dict[str, float]:
        summed, losses = SummedLoss(self._model).eval(), {}
        with torch.no_grad(), progress("Validation loss", len(self._batches)) as advance:
            for dataset, batches in self._batches.items():
                total = sum(float(summed(batch)) for batch in batches)
                losses[dataset] = total / sum(map(target_tokens, batches))
                advance(1)
        summed.train()
        return losses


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
        for turns in reader.growing_batches(range(number, min(size, limit), len(prompts))):
            table = reader.of_rows(permute(np.array(turns), size, key)).table
            texts = table.drop_columns(list(lengths)).to_pylist()
            labelled = [bool(Truth.from_example(text).references) for text in texts]
            if any(labelled):
                yield reader.cut(table.select(list(lengths)).filter(labelled), lengths)


def _batches(parts: list[pa.Table], size: int, pad_id: int) -> Iterator[Batch]:
    """One example in each row. Like lengths go together."""
    examples = pa.concat_tables(parts)
    examples = examples.take(np.argsort(_lengths(examples, "inputs"), kind="stable"))
    for start in range(0, len(examples), size):
        group = examples[start : start + size]
        rows = Placed(group, np.ones(len(group), np.int64), range(len(group)))
        inputs, targets = (
            lay_out(rows, side, int(_lengths(group, side).max(initial=1)), pad_id)
            for side in ("inputs", "targets")
        )
        yield {
            "encoder_input_tokens": inputs.values,
            "encoder_segment_ids": inputs.segments,
            "decoder_target_tokens": targets.values,
            "decoder_input_tokens": np.insert(targets.values[:, :-1], 0, pad_id, axis=1),
            "decoder_loss_weights": targets.segments,
        }


def _lengths(examples: pa.Table, side: str) -> np.ndarray:
    return np.diff(flat_values(examples[side])[1])
