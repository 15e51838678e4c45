"""Low-rank adapters, through peft."""

import copy
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save_file

from ..system.errors import TrainingError, first_line, option
from ..system.randomness import derive_key
from .model import TrainableModel
from .recipe import Recipe
from .sharding import whole
from .state import reading

_WEIGHTS_FILE = "adapter_model.safetensors"


class Adapter:
    """Freezes a model, and adds an adapter to each of its linear layers but the output layer."""

    def __init__(self, trainable: TrainableModel, base: str, recipe: Recipe) -> None:
        self._trainable, model = trainable, trainable.model
        config = peft.LoraConfig(
            task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
            r=recipe.lora_rank,
            lora_alpha=recipe.lora_alpha or 2 * recipe.lora_rank,
            target_modules="all-linear",
            # GPT-2 stores its matrices transposed.
            fan_in_fan_out=any(type(layer).__name__ == "Conv1D" for layer in model.modules()),
        )
        torch.manual_seed(int(derive_key("lora", recipe.seed)))
        try:
            self._wrapped: Any = peft.get_peft_model(model, config)
        except ValueError as error:
            raise TrainingError(
                f"peft cannot adapt {base} ({first_line(error)}). "
                f"Train without {option('lora_rank')}."
            ) from error
        folder = Path(base).expanduser()
        self._config = copy.copy(self._wrapped.peft_config["default"])
        self._config.base_model_name_or_path = str(folder.resolve()) if folder.exists() else base
        self._config.inference_mode = True

    def _weights(self) -> dict[str, torch.Tensor]:
        """The adapter's weights, plus the embeddings if they were reordered for the vocabulary."""
        model = self._trainable.model
        tables = [model.get_input_embeddings(), model.get_output_embeddings()]
        moved = [table.weight for table in tables if self._trainable.moved_embeddings]
        return {
            name.replace(".default.", "."): weight.detach()
            for name, weight in self._wrapped.named_parameters(remove_duplicate=False)
            if weight.requires_grad or any(weight is table for table in moved)
        }

    def gather(self) -> dict[str, torch.Tensor]:
        """Whole copies of the weights, for `save`. Every process must call this."""
        return {name: whole(each).to("cpu", copy=True) for name, each in self._weights().items()}

    def save(self, folder: Path, gathered: dict[str, torch.Tensor]) -> None:
        save_file(gathered, folder / _WEIGHTS_FILE, {"format": "pt"})
        self._config.save_pretrained(str(folder))

    def load(self, folder: Path) -> None:
        with reading(folder / _WEIGHTS_FILE) as path:
            saved = load_file(path)
            for name, weight in self._weights().items():
                weight.copy_(saved[name])

    def merge(self) -> None:
        """Merges the adapter into the weights, which leaves a plain model."""
        self._wrapped.merge_and_unload()
