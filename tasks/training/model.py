"""What training needs of a model, of either kind."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig
from transformers.initialization import no_init_weights

from ..models.loading import ModelFiles
from ..vocabulary import Tokenizer
from .sharding import load_shards
from .state import SHARDS_FOLDER

Batch = Mapping[str, np.ndarray]
# The weights stay in one file, so that one rename replaces them all.
_ONE_FILE = "1000TB"


class Loss(torch.nn.Module):
    """The cross-entropy of one part of a batch, summed over its target tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @staticmethod
    def tokens(batch: Batch) -> int:
        """How many tokens of the batch carry the loss."""
        raise NotImplementedError

    def parts(self, batch: Batch) -> Sequence[Any]:
        """Splits the batch into one or more parts, each for one call of the model."""
        return [batch]

    def running(self) -> AbstractContextManager[None]:
        """A context for the forward and the backward pass, since backward may rerun layers."""
        return nullcontext()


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


def load_weights(name: str, architecture: Any, **settings: Any) -> Any:
    """Loads a whole model on the CPU, in float32, even from a sharded checkpoint."""
    files, shards = ModelFiles(name), Path(name, SHARDS_FOLDER)
    if not shards.is_dir():
        return files.model(architecture, "float32", "cpu", **settings)
    config = files.config()
    config.update(settings)
    with no_init_weights():
        model = architecture.from_config(config, dtype="float32")
    model.tie_weights()
    model.generation_config = GenerationConfig.from_pretrained(name)
    load_shards(model.state_dict(), shards, alone=True)
    return model
