"""What training needs of a model, of either kind."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..models.loading import ModelFiles
from ..vocabulary import Tokenizer
from ..vocabulary.huggingface.quiet import quiet_transformers
from .loss import Loss
from .state import SHARDS_FOLDER

# The weights stay in one file, so that one rename replaces them all.
_ONE_FILE = "1000TB"


class TrainableModel:
    model: Any
    tokenizer: Any
    # Ours, which gives the ids that it is trained on.
    encoder: Tokenizer
    # Whether the embeddings were reordered from those of the starting model.
    moved_embeddings = False

    def loss(self) -> Loss:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        with quiet_transformers():
            self.model.save_pretrained(folder, max_shard_size=_ONE_FILE)
        self.save_config(folder)
        self.save_tokens(folder)

    def save_config(self, folder: Path) -> None:
        with quiet_transformers():
            self.model.config.save_pretrained(folder)

    def save_tokens(self, folder: Path) -> None:
        """The tokenizer, and all else that says how text becomes ids and where an answer ends."""
        with quiet_transformers():
            self.tokenizer.save_pretrained(folder)
            self.model.generation_config.save_pretrained(folder)
        # safetensors makes files that only the owner can read. Mounted buckets may refuse chmod.
        for weights in folder.glob("*.safetensors"):
            with suppress(OSError):
                shutil.copymode(folder / "generation_config.json", weights)


def load_weights(name: str, architecture: Any, **settings: Any) -> Any:
    """Loads a model on the CPU, in float32. A sharded checkpoint's weights are left unset."""
    files = ModelFiles(name)
    if not Path(name, SHARDS_FOLDER).is_dir():
        return files.model(architecture, "float32", "cpu", **settings)
    from transformers import GenerationConfig
    from transformers.initialization import no_init_weights

    config = files.config()
    config.update(settings)
    with no_init_weights():
        model = architecture.from_config(config, dtype="float32")
    model.tie_weights()
    model.generation_config = GenerationConfig.from_pretrained(name)
    return model
