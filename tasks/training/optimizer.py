"""AdamW or Adafactor, on weights that are whole or sharded."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers.optimization import Adafactor

from .recipe import Recipe
from .sharding import load_shards, sharded_like, whole
from .state import OPTIMIZER_FILE, SHARDS_FOLDER, reading


class Optimizer:
    def __init__(self, weights: list[Tensor], recipe: Recipe) -> None:
        # Adafactor needs means over whole rows and columns, and its state is small. So under FSDP
        # it updates placeholder tensors, which hold the gathered weights one at a time.
        self._placeholders: dict[Tensor, Tensor] = {}
        by_decay: dict[float, list[Tensor]] = {recipe.weight_decay: [], 0.0: []}
        for weight in weights:
            updated = weight
            if recipe.fsdp and recipe.optimizer == "adafactor":
                updated = torch.empty(0, device=weight.device)
                self._placeholders[updated] = weight
            # As is usual, biases and the scales of norms do not decay.
            by_decay[recipe.weight_decay if weight.ndim > 1 else 0.0].append(updated)
        groups = [{"params": own, "weight_decay": decay} for decay, own in by_decay.items() if own]
        kind: Any = partial(torch.optim.AdamW, fused=True)
        if recipe.optimizer == "adafactor":
            kind = partial(Adafactor, relative_step=False, scale_parameter=recipe.scale_updates)
        self._inner = kind(groups, lr=recipe.learning_rate)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for group in self._inner.param_groups:
            group["lr"] = learning_rate
        if not self._placeholders:
            self._inner.step()
            self._inner.zero_grad()
        for placeholder, weight in self._placeholders.items():
            if weight.grad is not None:
                placeholder.data = whole(weight)
                placeholder.grad = whole(weight.grad)
                self._inner.step()
                weight.copy_(sharded_like(weight, placeholder))
                weight.grad = placeholder.grad = None
                placeholder.data = placeholder.new_empty(0)

    def shards(self) -> dict[str, Tensor]:
        """The part of its state that `save` leaves out."""
        return _shards_in(self._inner.state_dict()["state"])

    def save(self, folder: Path) -> None:
        saved = self._inner.state_dict()
        saved["state"] = {
            number: {key: None if isinstance(x, DTensor) else x for key, x in own.items()}
            for number, own in saved["state"].items()
        }
        torch.save(saved, folder / OPTIMIZER_FILE)

    def load(self, folder: Path) -> None:
        weights = [weight for group in self._inner.param_groups for weight in group["params"]]
        with reading(folder / OPTIMIZER_FILE) as path:
            saved = torch.load(path, "cpu", weights_only=True)
            for number, own in saved["state"].items():
                own |= {key: torch.empty_like(weights[number]) for key in own if own[key] is None}
            if shards := _shards_in(saved["state"]):
                load_shards(shards, folder / SHARDS_FOLDER)
            self._inner.load_state_dict(saved)


def _shards_in(state: Mapping[int, Mapping[str, Any]]) -> dict[str, Tensor]:
    return {
        f"optimizer.{number}.{key}": value
        for number, own in state.items()
        for key, value in own.items()
        if isinstance(value, DTensor)
    }
