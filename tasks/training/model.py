"""What training needs of a model, of either kind."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, PreTrainedModel
from transformers.initialization import no_init_weights

from ..models.loading import ModelFiles
from ..system.errors import ModelError, TrainingError
from ..vocabulary import Tokenizer
from .sharding import load_shards
from .state import SHARDS_FOLDER

Batch = Mapping[str, np.ndarray]
# The weights stay in one file, so that one rename replaces them all.
_ONE_FILE = "1000TB"


class Loss(torch.nn.Module):
    """The cross-entropy of one part of a batch, summed over the target tokens of each example.

    Examples are numbered row by row. Those of the batch's other parts have the loss 0.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @staticmethod
    def tokens(batch: Batch) -> np.ndarray:
        """How many tokens of each example carry the loss."""
        raise NotImplementedError

    def parts(self, batch: Batch) -> Sequence[Any]:
        """Splits the batch into one or more parts, each for one call of the model."""
        return [batch]

    def running(self) -> AbstractContextManager[None]:
        """A context for the forward and the backward pass, since backward may rerun layers."""
        return nullcontext()

    def measure(self, batch: Batch) -> np.ndarray:
        """Each example's loss, without dropout or gradients."""
        with torch.no_grad(), self.eval().running():
            losses = torch.stack([self(part) for part in self.parts(batch)])
        return losses.sum(0).cpu().numpy()


class TrainableModel:
    model: Any
    loss: Loss
    tokenizer: Any
    # Ours, which gives the ids that it is trained on.
    encoder: Tokenizer
    # Whether the embeddings were reordered from those of the starting model.
    moved_embeddings = False
    # A `lora.Adapter`, if only that is trained.
    adapter: Any = None

    def untrained_tokens(self) -> list[int]:
        """The ids whose embeddings have to be trained even under LoRA."""
        return []

    def save(self, folder: Path) -> None:
        """Writes a plain, whole model, from weights that are not sharded."""
        if self.adapter:
            self.adapter.merge()
        self.model.save_pretrained(folder, max_shard_size=_ONE_FILE)
        self.config().save_pretrained(folder)
        self.save_settings(folder)

    def config(self) -> Any:
        """The configuration to save."""
        return self.model.config

    def save_settings(self, folder: Path) -> None:
        """The tokenizer, and all else that says how text becomes ids and where an answer ends."""
        self.tokenizer.save_pretrained(folder)
        self.model.generation_config.save_pretrained(folder)
        # safetensors makes files that only the owner can read. Mounted buckets may refuse chmod.
        for weights in folder.glob("*.safetensors"):
            with suppress(OSError):
                shutil.copymode(folder / "generation_config.json", weights)


def text_decoder(model: Any) -> Any:
    """The part between the ids and the output layer. `get_decoder` is wrong for some models."""
    embeddings = model.get_input_embeddings()
    inner = (part for part in model.modules() if isinstance(part, PreTrainedModel))
    return [part for part in inner if embeddings in part.modules()][-1]


@dataclass(frozen=True)
class Weights:
    """Which weights to load, how and where."""

    name: str
    dtype: str = "float32"
    device: Any = "cpu"
    # The checkpoint of the adapter that goes on them, if there is one.
    adapter: Path | None = None

    def load(self, **settings: Any) -> Any:
        """A whole model, even from a sharded checkpoint."""
        files, shards = ModelFiles(self.name), Path(self.name, SHARDS_FOLDER)
        architecture = files.architecture(self.adapter)
        if not shards.is_dir():
            try:
                model = files.model(architecture, self.dtype, self.device, **settings)
            except ModelError as error:  # Its advice on memory names the options of `eval`.
                if isinstance(error.__cause__, torch.OutOfMemoryError):
                    raise error.__cause__ from None
                raise
            if getattr(model, "is_quantized", False):
                raise TrainingError(f"{self.name} is quantized. Train a copy in bfloat16.")
            return model
        config = files.config()
        config.update(settings)
        with no_init_weights():
            model = architecture.from_config(config, dtype=self.dtype)
        model.tie_weights()
        model.generation_config = GenerationConfig.from_pretrained(self.name)
        load_shards(model.state_dict(), shards, alone=True)
        return model.to(self.device)
