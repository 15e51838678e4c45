"""A folder that holds a peft adapter in place of a whole model, as a LoRA checkpoint does."""

import hashlib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..extras import require_extra
from ..vocabulary.huggingface import location
from ..vocabulary.huggingface.adapter_files import TOKENIZER_FILES, adapter_base, matching
from ..vocabulary.huggingface.location import Location

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class SavedAdapter:
    location: Location
    # The whole model that it changes.
    base: Location

    @property
    def tokenizer_files(self) -> list[Path]:
        return matching(self.location.folder, *TOKENIZER_FILES)

    def merge_into(self, model: Any) -> Any:
        """The result is a plain model of `transformers`, and runs as fast."""
        require_extra("torch", "An adapter", "peft")
        from peft import PeftModel

        if not matching(self.location.folder, *_WEIGHTS):
            raise ModelError(f"{self.location.name} has no {_WEIGHTS[0]}. Copy the whole folder.")
        try:
            with warnings.catch_warnings():
                # peft would only warn, and leave those weights at their initial values.
                warnings.filterwarnings("error", "(?s).*missing adapter keys")
                adapted = PeftModel.from_pretrained(model, str(self.location.folder))
            return adapted.merge_and_unload()
        # Each kind of adapter, and each format of file, has errors of its own.
        except Exception as error:
            raise self.location.unreadable("adapter", error) from error


def find_adapter(name: str) -> SavedAdapter | None:
    base = adapter_base(name)
    return SavedAdapter(Location(name, Path(name).expanduser()), base) if base else None


def model_fingerprint(name_or_folder: str) -> str:
    """A digest of the weights, configuration and tokenizer. Moving the folder keeps it."""
    if not (adapter := find_adapter(name_or_folder)):
        return location.model_fingerprint(name_or_folder)
    digest = hashlib.sha256(location.model_fingerprint(adapter.base.name).encode())
    for path in matching(adapter.location.folder, "*config.json", *_WEIGHTS, *TOKENIZER_FILES):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
