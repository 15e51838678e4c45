"""One update of the weights from one batch."""

import copy
import math
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedDataParallelKwargs

from ..system.errors import TrainingError, option
from ..system.randomness import derive_key
from .folder import RunFolder, writing
from .model import Batch, TrainableModel
from .optimizer import Optimizer
from .options import TrainOptions
from .processes import on_first
from .recipe import Recipe
from .sharding import save_shards, whole
from .state import State


class Trainer:
    """Updates and saves the weights. Every process must call each method together."""

    def __init__(
        self,
        trainable: TrainableModel,
        recipe: Recipe,
        options: TrainOptions,
        accelerator: Any,
        checkpoint: Path | None = None,
    ) -> None:
        loss = trainable.loss.train()
        self._trainable, self._loss = trainable, loss
        self._recipe, self._options, self._accelerator = recipe, options, accelerator
        _set_gradient_checkpointing(loss.model, options.gradient_checkpointing)
        # A model that also takes images has weights that text leaves without a gradient.
        unused = bool(loss.model.config.sub_configs)
        accelerator.ddp_handler = DistributedDataParallelKwargs(find_unused_parameters=unused)
        # A copy, since accelerate would make the validation loss compute in bfloat16 too.
        self._prepared = loss if recipe.fsdp else accelerator.prepare_model(copy.copy(loss))
        self._trained = [weight for weight in loss.model.parameters() if weight.requires_grad]
        self._optimizer = Optimizer(self._trained, recipe)
        if checkpoint:
            self._optimizer.load(checkpoint)

    def update(self, step: int, batch: Batch) -> dict[str, float]:
        """One step on this process's rows. `loss` is the mean over all processes' target tokens."""
        rate = self._recipe.learning_rate_at(step, self._options.steps)
        measures = {"loss": self._accumulate(step, batch), "learning_rate": rate}
        if limit := self._recipe.max_grad_norm:
            norm = torch.nn.utils.clip_grad_norm_(self._trained, limit)
            measures["gradient_norm"] = float(whole(norm))
        for name, value in measures.items():
            if not math.isfinite(value):
                raise _diverged(f"The {name.replace('_', ' ')} of step {step} is {value}")
        self._optimizer.step(rate)
        return measures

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
            if self._recipe.saves_whole_model:
                folder.show_latest()
            folder.keep_latest(self._options.keep)

        on_first(write)

    def _accumulate(self, step: int, batch: Batch) -> float:
        accelerator = self._accelerator
        own = torch.tensor(self._loss.tokens(batch), device=accelerator.device)
        tokens = accelerator.reduce(own, "sum").clamp(min=1)
        total = torch.zeros((), device=accelerator.device)
        for part, counts, last in self._parts(step, batch):
            # Under FSDP, a gradient that is not reduced at once would stay whole.
            syncs = last or self._recipe.fsdp
            with (
                self._loss.running(),
                nullcontext() if syncs else accelerator.no_sync(self._prepared),
            ):
                with accelerator.autocast():
                    loss = self._prepared(part) * counts
                # Gradients are averaged over processes, so scale them to get their sum.
                (loss * accelerator.num_processes / tokens).backward()
            total += loss.detach()
        return float(accelerator.reduce(total, "sum") / tokens)

    def _parts(self, step: int, batch: Batch) -> Iterator[tuple[Any, bool, bool]]:
        """Each part of each micro-batch, whether its loss counts, and whether it is the last."""
        accelerator, size = self._accelerator, self._options.micro_batch_size
        rows = len(next(iter(batch.values())))
        for start in range(0, rows, size):
            # Seeded by position in the global batch, so no random state has to be saved or shared.
            first_row = accelerator.process_index * rows + start
            torch.manual_seed(int(derive_key("dropout", self._recipe.seed, step, first_row)))
            parts = self._loss.parts({name: x[start : start + size] for name, x in batch.items()})
            calls = len(parts)
            if self._recipe.fsdp:  # Under FSDP, all processes must make the same number of calls.
                own = torch.tensor([calls], device=accelerator.device)
                calls = int(accelerator.gather(own).max())
            for call in range(calls):
                last = start + size >= rows and call == calls - 1
                yield parts[min(call, len(parts) - 1)], call < len(parts), last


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
