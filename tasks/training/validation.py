"""How well the model does on examples that it is not trained on."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import torch

from ..errors import SourceError
from ..evaluation.metrics import Truth
from ..evaluation.results import Results
from ..evaluation.run import evaluate
from ..examples.lazy import LazySplit
from ..experiment.specs import TaskSpec
from ..models import LanguageModel, ModelError, ModelOptions
from ..models.recorded_vocabulary import SentencePieceTokenizer
from ..progress import progress
from ..randomness import derive_key, permute
from .errors import TrainingError
from .loss import Batch, SummedLoss, target_tokens
from .model import Trainee
from .recipe import Recipe, Schedule
from .state import Evaluation

Pair = tuple[list[int], list[int]]
_logger = logging.getLogger("promptmix")


class Validation:
    """The same examples at every step, whatever the seed."""

    def __init__(
        self, trainee: Trainee, tasks: Sequence[TaskSpec], recipe: Recipe, schedule: Schedule
    ) -> None:
        self._model = trainee.model
        self._schedule = schedule
        options = ModelOptions(
            max_input_tokens=recipe.inputs_length, max_new_tokens=recipe.targets_length
        )
        tokenizer = SentencePieceTokenizer(trainee.encoder)
        self._language_model = LanguageModel(trainee.model, tokenizer, options)
        by_dataset = defaultdict(list)
        for task in dict.fromkeys(task.base for task in tasks):
            by_dataset[task.dataset.label].append(task)
        self._batches = {
            dataset: list(_batches(pairs, recipe, schedule.micro_batch_size))
            for dataset, prompts in by_dataset.items()
            if (pairs := _held_out(prompts, schedule.eval_limit))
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


def _held_out(prompts: Sequence[TaskSpec], limit: int) -> list[Pair]:
    """The labelled examples of `limit` sampled rows of a dataset, dealt to its prompts in turn."""
    dataset = prompts[0].dataset
    try:
        split = dataset.source.eval_split()
    except SourceError:
        return []
    if split == "train":
        return []
    pairs = []
    for number, task in enumerate(prompts):
        reader = LazySplit(task, split)
        size = len(reader.rows)
        if len(turns := np.arange(number, min(size, limit), len(prompts))):
            rows = permute(turns, size, derive_key("validation", dataset.label))
            pairs += [
                (example["inputs"], example["targets"])
                for example in reader.of_rows(rows).table.to_pylist()
                if Truth.from_example(example).references
            ]
    return pairs


def _batches(pairs: list[Pair], recipe: Recipe, size: int) -> Iterator[Batch]:
    """Cut as in training, where a target keeps its EOS. Like lengths go together."""
    pairs = sorted(pairs, key=lambda pair: len(pair[0]))
    for start in range(0, len(pairs), size):
        group = pairs[start : start + size]
        inputs = _padded([ids[: recipe.inputs_length] for ids, _ in group])
        targets = _padded([ids[:-1][: recipe.targets_length - 1] + ids[-1:] for _, ids in group])
        yield {
            "encoder_input_tokens": inputs,
            "decoder_target_tokens": targets,
            "decoder_input_tokens": np.pad(targets[:, :-1], ((0, 0), (1, 0))),
            "decoder_loss_weights": targets != 0,
        }


def _padded(rows: list[list[int]]) -> np.ndarray:
    width = max(1, *map(len, rows))
    return np.array([row + [0] * (width - len(row)) for row in rows])
