"""One update of the weights from one batch."""

import math
import pickle
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers.optimization import Adafactor

from ..randomness import derive_key
from ..vocabulary.location import first_line
from .errors import TrainingError
from .folder import OPTIMIZER_FILE
from .loss import Batch, SummedLoss, target_tokens
from .model import TrainableModel
from .recipe import Recipe
from .state import damaged


class Learner:
    def __init__(
        self, trainable: TrainableModel, recipe: Recipe, micro_batch_size: int, accelerator: Any
    ) -> None:
        self._trainable = trainable
        self._seed = recipe.seed
        self._micro_batch_size = micro_batch_size
        self._accelerator = accelerator
        self._loss = accelerator.prepare(SummedLoss(trainable.model).train())
        adafactor: Any = Adafactor
        self._optimizer = adafactor(
            trainable.model.parameters(),
            lr=recipe.learning_rate,
            relative_step=False,
            scale_parameter=recipe.scale_updates,
        )

    def learn(self, step: int, batch: Batch) -> float:
        """Takes this process's rows. Returns the mean loss of all processes' target tokens."""
        loss = self._accumulate(step, batch)
        if not math.isfinite(loss):
            raise _diverged(f"The loss of step {step} is {loss}")
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss

    def save(self, folder: Path) -> None:
        if not all(weight.isfinite().all() for weight in self._trainable.model.parameters()):
            raise _diverged("The weights are no longer finite")
        try:
            self._trainable.save(folder)
            torch.save(self._optimizer.state_dict(), folder / OPTIMIZER_FILE)
        # safetensors, tokenizers and torch each report a full disk in a way of their own.
        except Exception as error:
            raise TrainingError(
                f"Cannot write a checkpoint in {folder.parent} ({first_line(error)}). Make room, "
                "and run the command again to resume from the checkpoint before."
            ) from error

    def restore_optimizer(self, folder: Path) -> None:
        path = folder / OPTIMIZER_FILE
        try:
            self._optimizer.load_state_dict(torch.load(path, "cpu", weights_only=True))
        except (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
            raise damaged(path) from error

    def _accumulate(self, step: int, batch: Batch) -> float:
        accelerator, size = self._accelerator, self._micro_batch_size
        tokens = accelerator.reduce(
            torch.tensor(target_tokens(batch), device=accelerator.device), "sum"
        )
        rows = len(batch["decoder_target_tokens"])
        total = torch.zeros((), device=accelerator.device)
        for start in range(0, rows, size):
            # By place in the whole batch, so that no random state has to be saved or shared.
            first_row = accelerator.process_index * rows + start
            torch.manual_seed(int(derive_key("dropout", self._seed, step, first_row)))
            with accelerator.no_sync(self._loss) if start + size < rows else nullcontext():
                loss = self._loss({name: x[start : start + size] for name, x in batch.items()})
                # The processes' gradients are averaged, where their sum is wanted.
                (loss * accelerator.num_processes / tokens).backward()
            total += loss.detach()
        return float(accelerator.reduce(total, "sum") / tokens)


def _diverged(what: str) -> TrainingError:
    return TrainingError(
        f"{what}, so training stopped; the checkpoints so far are untouched. "
        "Check the starting model's weights, or start again with a lower --learning-rate."
    )
