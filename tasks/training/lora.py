"""Low-rank adapters, through peft."""

import copy
import re
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import save_file

from ..system.errors import TrainingError, first_line, option
from ..system.randomness import derive_key
from .model import TrainableModel, text_decoder
from .recipe import Recipe
from .sharding import whole
from .state import reading

_WEIGHTS_FILE = "adapter_model.safetensors"


class Adapter:
    """Freezes a model, and adapts its linear layers and experts, or goes on from a checkpoint."""

    def __init__(
        self, trainable: TrainableModel, base: str, recipe: Recipe, checkpoint: Path | None
    ) -> None:
        self._trainable, model = trainable, trainable.model
        self._wrapped: Any
        if checkpoint:
            with reading(checkpoint / _WEIGHTS_FILE):
                self._wrapped = peft.PeftModel.from_pretrained(
                    model, checkpoint, is_trainable=True, torch_device="cpu"
                )
        else:
            try:
                config = _config(model, recipe, trainable.untrained_tokens())
                torch.manual_seed(int(derive_key("lora", recipe.seed)))
                self._wrapped = peft.get_peft_model(model, config)
            except ValueError as error:
                raise TrainingError(
                    f"peft cannot adapt {base} ({first_line(error)}). "
                    f"Train without {option('lora_rank')}."
                ) from error
        folder = Path(base).expanduser()
        self._config = copy.copy(self._wrapped.peft_config["default"])
        self._config.base_model_name_or_path = str(folder.resolve()) if folder.exists() else base
        self._config.inference_mode = True

    def gather(self) -> dict[str, torch.Tensor]:
        """Whole copies of the weights, for `save`. Every process must call this.

        They include the embeddings, if those were reordered for the vocabulary.
        """
        model = self._trainable.model
        tables = [model.get_input_embeddings(), model.get_output_embeddings()]
        moved = [table.weight for table in tables if self._trainable.moved_embeddings]
        return {
            name.replace(".default", ""): whole(weight.detach()).to("cpu", copy=True)
            for name, weight in self._wrapped.named_parameters(remove_duplicate=not moved)
            if weight.requires_grad or any(weight is table for table in moved)
        }

    def save(self, folder: Path, gathered: dict[str, torch.Tensor]) -> None:
        save_file(gathered, folder / _WEIGHTS_FILE, {"format": "pt"})
        self._config.save_pretrained(str(folder))

    def merge(self) -> None:
        """Merges the adapter into the weights, which leaves a plain model."""
        self._wrapped.merge_and_unload()


def _config(model: Any, recipe: Recipe, tokens: list[int]) -> Any:
    """`tokens` are the ids whose embeddings are trained too."""
    names = {module: name for name, module in model.named_modules()}
    # Text never reaches a vision tower.
    text = set((model if model.config.is_encoder_decoder else text_decoder(model)).modules())
    skipped, experts = [], set()
    for module, name in names.items():
        kind, (parent, _, own) = type(module).__name__, name.rpartition(".")
        if isinstance(module, torch.nn.Linear):
            # Some routers, and grouped layers, are linear in name only.
            is_plain = type(module).forward is torch.nn.Linear.forward or kind == "FalconLinear"
            # Mamba's kernels read its other weights directly, and would pass an adapter by.
            in_mamba = re.search("Mamba|Mixer", type(model.get_submodule(parent)).__name__)
            if module not in text or not is_plain or (in_mamba and own != "in_proj"):
                skipped.append(name)
        elif module in text and "Expert" in kind and "Norm" not in kind:
            for key, weight in module.named_parameters(recurse=False):
                if weight.ndim == 3:
                    experts.add(f"{own}.{key}")
                elif weight.ndim == 2 and "bias" not in key:
                    raise ValueError(f"the experts in {name} are not a stack of matrices")
    tables = [model.get_input_embeddings(), model.get_output_embeddings()]
    # peft itself follows a tie.
    tables = tables[:1] if tables[0].weight is tables[1].weight else tables
    return peft.LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=recipe.lora_rank,
        lora_alpha=recipe.lora_alpha or 2 * recipe.lora_rank,
        target_modules="all-linear",
        exclude_modules=skipped or None,
        target_parameters=sorted(experts) or None,
        trainable_token_indices={names[table]: tokens for table in tables} if tokens else None,
        # GPT-2 stores its matrices transposed.
        fan_in_fan_out=any(type(layer).__name__ == "Conv1D" for layer in names),
    )
