"""One update of the weights from one batch."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch.nn.parallel import DistributedDataParallel

from ..system.errors import TrainingError, option
from ..system.progress import status
from ..system.randomness import derive_key
from .folder import RunFolder, copy_model, writing
from .model import Batch, TrainableModel
from .optimizer import Optimizer
from .options import TrainOptions
from .processes import autocast, on_first
from .recipe import Recipe
from .sharding import save_shards, whole
from .state import State


class Update(NamedTuple):
    # `loss` is the mean over all processes' target tokens.
    measures: dict[str, float]
    # For each example of all processes: its target tokens, and the sum of their losses.
    tokens: np.ndarray
    losses: np.ndarray

    def check(self, step: int) -> None:
        for name, value in self.measures.items():
            if not math.isfinite(value):
                raise _diverged(f"The {name.replace('_', ' ')} of step {step} is {value}")


class Trainer:
    """Updates and saves the weights. Every process must call each method together."""

    def __init__(
        self,
        trainable: TrainableModel,
        recipe: Recipe,
        options: TrainOptions,
        checkpoint: Path | None = None,
    ) -> None:
        self._trainable, self._loss = trainable, trainable.loss
        self._recipe, self._options, self._processes = recipe, options, PartialState()
        _set_gradient_checkpointing(model := trainable.model, options.gradient_checkpointing)
        self._is_replicated = self._processes.num_processes > 1 and not recipe.fsdp
        self._call: Any = self._loss
        if self._is_replicated:
            # A model that also takes images has weights that text leaves without a gradient.
            unused = bool(model.config.sub_configs)
            self._call = DistributedDataParallel(self._loss, find_unused_parameters=unused)
        self._trained = [weight for weight in model.parameters() if weight.requires_grad]
        count = sum(weight.numel() for weight in self._trained)
        status(f"Training {count:,} of {model.num_parameters():,} parameters")
        self._optimizer = Optimizer(self._trained, recipe)
        if checkpoint:
            self._optimizer.load(checkpoint)

    def update(self, step: int, batch: Batch, steps: int) -> Update:
        """One of `steps` steps, on this process's rows. `check` says whether it diverged."""
        tokens = np.concatenate(gather_object([self._loss.tokens(batch)]))
        total = max(1, int(tokens.sum()))
        losses = np.concatenate(gather_object([self._accumulate(step, batch, total)]))
        rate = self._recipe.learning_rate_at(step, steps)
        measures = {"loss": float(losses.sum(dtype=float) / total), "learning_rate": rate}
        if limit := self._recipe.max_grad_norm:
            norm = torch.nn.utils.clip_grad_norm_(self._trained, limit)
            measures["gradient_norm"] = float(whole(norm))
        self._optimizer.step(rate)
        return Update(measures, tokens, losses)

    def save(self, folder: RunFolder, state: State) -> None:
        if not all(whole(weight.detach()).isfinite().all() for weight in self._trained):
            raise _diverged("The weights are no longer finite")
        trainable, adapter = self._trainable, self._trainable.adapter
        gathered = adapter.gather() if adapter else {}
        shards = trainable.model.state_dict() if self._recipe.fsdp and not adapter else {}
        if shards := shards | self._optimizer.shards():
            with writing("a checkpoint", folder.path):
                save_shards(shards, folder.new_shards)

        def write() -> None:
            with folder.new_checkpoint(state.step) as scratch, writing("a checkpoint", folder.path):
                if adapter:
                    adapter.save(scratch, gathered)
                    trainable.save_settings(scratch)
                elif self._recipe.fsdp:
                    trainable.config().save_pretrained(scratch)
                    trainable.save_settings(scratch)
                else:
                    trainable.save(scratch)
                self._optimizer.save(scratch)
                state.write(scratch)
            if not (adapter or self._recipe.fsdp or state.step == state.planned_steps):
                folder.publish(copy_model)
            folder.keep_latest(self._options.keep)

        on_first(write)

    def _accumulate(self, step: int, batch: Batch, tokens: int) -> np.ndarray:
        """Adds up the gradients of the micro-batches, and returns each example's loss."""
        size, rows, losses = self._options.micro_batch_size, len(next(iter(batch.values()))), []
        for start in range(0, rows, size):
            # Seeded by position in the global batch, so no random state has to be saved or shared.
            first_row = self._processes.process_index * rows + start
            torch.manual_seed(int(derive_key("dropout", self._recipe.seed, step, first_row)))
            parts = self._loss.parts({name: x[start : start + size] for name, x in batch.items()})
            # Under FSDP, all processes must make the same number of calls.
            calls, own = max(gather_object([len(parts)])) if self._recipe.fsdp else len(parts), []
            for call in range(calls):
                waits = self._is_replicated and (start + size < rows or call < calls - 1)
                with self._loss.train().running(), self._call.no_sync() if waits else nullcontext():
                    with autocast(self._recipe.mixed_precision):
                        loss = self._call(parts[call % len(parts)]) * (call < len(parts))
                    # Gradients are averaged over processes, so scale them to get their sum.
                    (loss.sum() * self._processes.num_processes / tokens).backward()
                own.append(loss.detach())
            losses.append(torch.stack(own).sum(0))
        return torch.cat(losses).cpu().numpy()


def _set_gradient_checkpointing(model: Any, wanted: bool | None) -> None:
    supported = model.supports_gradient_checkpointing
    if wanted and not supported:
        raise TrainingError(
            f"{type(model).__name__} has no gradient checkpointing. "
            f"Leave {option('gradient_checkpointing')} out."
        )
    if wanted or (wanted is None and supported and not model.config.is_encoder_decoder):
        model.gradient_checkpointing_enable({"use_reentrant": False})


def _diverged(what: str) -> TrainingError:
    return TrainingError(
        f"{what}, so training stopped; the checkpoints so far are untouched. Check the "
        f"starting model's weights, or start again with a lower {option('learning_rate')}."
    )
