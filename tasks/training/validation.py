"""How well the model does on examples that it is not trained on."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import torch

from ..errors import SourceError, option
from ..evaluation.metrics import Truth
from ..evaluation.results import Results
from ..evaluation.run import evaluate
from ..examples.arrays import list_lengths
from ..examples.causal import SEQUENCE_COLUMNS
from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..mixing.layouts import Placed, Side, lay_out
from ..models import ModelError
from ..progress import progress
from ..randomness import derive_key, permute
from ..vocabulary.encoder import IGNORED_LABEL
from .errors import TrainingError
from .loss import Batch, Loss
from .model import TrainableModel
from .options import Schedule
from .recipe import Recipe
from .state import Evaluation

_logger = logging.getLogger("promptmix")


class Validation:
    """Evaluates on the same examples at every step, whatever the seed."""

    def __init__(
        self,
        trainable: TrainableModel,
        loss: Loss,
        tasks: Sequence[TaskSpec],
        scored: Sequence[TaskSpec],
        recipe: Recipe,
        schedule: Schedule,
        warns: bool,
    ) -> None:
        self._loss, self._scored, self._limit = loss, scored, schedule.eval_limit
        self._warn = _logger.warning if warns else _logger.debug
        lengths = recipe.lengths
        self._language_model = trainable.language_model(lengths)
        by_dataset = defaultdict(list)
        for task in dict.fromkeys(task.base for task in tasks):
            by_dataset[task.dataset.label].append(task)
        self._batches = {
            dataset: list(_batches(examples, schedule.micro_batch_size, trainable.pad_id))
            for dataset, prompts in by_dataset.items()
            if (examples := list(_held_out(prompts, schedule.eval_limit, lengths)))
        }
        if without := [dataset for dataset in by_dataset if dataset not in self._batches]:
            message = "promptmix: no validation loss for %s: no labelled split other than train."
            self._warn(message, ", ".join(without))

    def run(self, step: int) -> Evaluation:
        """Evaluates the model.

        A task that cannot be scored is an error at step 0, later a warning.
        """
        tasks, limit = self._scored, self._limit
        try:
            results = evaluate(tasks, lambda: self._language_model, limit=limit)
        except ModelError as error:
            results = Results(failures={task.name: str(error) for task in tasks})
        if results.failures and step == 0:
            task, problem = next(iter(results.failures.items()))
            raise TrainingError(f"{option('eval')} cannot score {task}: {problem}")
        for problem in dict.fromkeys([*results.warnings, *results.failures.values()]):
            self._warn("promptmix: %s", problem)
        return Evaluation(step, self._losses(), [asdict(result) for result in results.datasets])

    def _losses(self) -> dict[str, float]:
        loss, losses = self._loss.eval(), {}
        bar = progress("Validation loss", len(self._batches))
        with torch.no_grad(), loss.running(), bar as advance:
            for dataset, batches in self._batches.items():
                total = sum(float(loss(part)) for batch in batches for part in loss.parts(batch))
                losses[dataset] = total / sum(map(loss.tokens, batches))
                advance(1)
        loss.train()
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
        columns = reader.format.uncut_columns(
            SEQUENCE_COLUMNS if "tokens" in lengths else list(lengths)
        )
        for turns in reader.growing_batches(range(number, min(size, limit), len(prompts))):
            table = reader.of_rows(permute(np.array(turns), size, key)).table
            texts = table.drop_columns(["inputs", "targets"]).to_pylist()
            labelled = [bool(Truth.from_example(text).references) for text in texts]
            if any(labelled):
                yield reader.cut(table.select(columns).filter(labelled), lengths)


def _batches(parts: list[pa.Table], size: int, pad_id: int) -> Iterator[Batch]:
    """Batches with one example in each row, grouped by similar length."""
    examples = pa.concat_tables(parts)
    causal = "labels" in examples.column_names
    lengths = list_lengths(examples["input_ids" if causal else "inputs"])
    examples = examples.take(np.argsort(lengths, kind="stable"))
    for start in range(0, len(examples), size):
        group = examples[start : start + size]
        rows = Placed(group, np.ones(len(group), np.int64), range(len(group)))
        yield _causal_batch(rows, pad_id) if causal else _t5_batch(rows, pad_id)


def _causal_batch(rows: Placed, pad_id: int) -> Batch:
    ids, labels = _side(rows, "input_ids", pad_id), _side(rows, "labels", IGNORED_LABEL)
    return {"input_ids": ids.values, "labels": labels.values, "segment_ids": ids.segments}


def _t5_batch(rows: Placed, pad_id: int) -> Batch:
    inputs, targets = _side(rows, "inputs", pad_id), _side(rows, "targets", pad_id)
    return {
        "encoder_input_tokens": inputs.values,
        "encoder_segment_ids": inputs.segments,
        "decoder_target_tokens": targets.values,
        "decoder_input_tokens": np.insert(targets.values[:, :-1], 0, pad_id, axis=1),
        "decoder_loss_weights": targets.segments,
    }


def _side(rows: Placed, column: str, padding: int) -> Side:
    return lay_out(rows, column, int(list_lengths(rows.examples[column]).max(initial=1)), padding)
