"""A folder that holds a peft adapter in place of a whole model, as a LoRA checkpoint does."""

import functools
import hashlib
import json
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..extras import require_extra
from ..vocabulary import location
from ..vocabulary.location import Location

_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_TOKENIZER_FILES = (
    *("tokenizer*", "*tokens*.json", "vocab*", "merges.txt", "*.model", "*.spm"),
    "chat_template.*",
)


@dataclass(frozen=True)
class Adapter:
    location: Location
    # The whole model that it changes.
    base: Location

    @property
    def tokenizer_files(self) -> list[Path]:
        return _files(self.location.folder, *_TOKENIZER_FILES)

    def merge_into(self, model: Any) -> Any:
        """The result is a plain model of `transformers`, and runs as fast."""
        require_extra("torch", "An adapter", "peft")
        from peft import PeftModel

        if not _files(self.location.folder, *_WEIGHTS):
            raise ModelError(f"{self.location.name} has no {_WEIGHTS[0]}. Copy the whole folder.")
        try:
            with warnings.catch_warnings():
                # peft would go on with those weights left as they began.
                warnings.filterwarnings("error", "(?s).*missing adapter keys")
                adapted = PeftModel.from_pretrained(model, str(self.location.folder))
            return adapted.merge_and_unload()
        # Each kind of adapter, and each format of file, has errors of its own.
        except Exception as error:
            raise self.location.unreadable("adapter", error) from error


def find_adapter(name: str) -> Adapter | None:
    folder = Path(name).expanduser()
    if not (path := folder / _CONFIG).is_file() or _files(folder, *_WHOLE_WEIGHTS):
        return None
    mend = f"Set base_model_name_or_path in {path}."
    try:
        base = json.loads(path.read_bytes())["base_model_name_or_path"]
    except (ValueError, KeyError, TypeError):
        base = None
    if not base or not isinstance(base, str):
        raise ModelError(f"{name} is an adapter, and does not say of which model. {mend}")
    try:
        return Adapter(Location(name, folder), location.locate(base))
    except ModelError as error:
        raise ModelError(f"{name} is an adapter of {base}. {error} {mend}") from error


def model_fingerprint(name_or_folder: str) -> str:
    """Changes with the weights, configuration or tokenizer, and not with a folder's place."""
    if not (adapter := find_adapter(name_or_folder)):
        return location.model_fingerprint(name_or_folder)
    digest = hashlib.sha256(location.model_fingerprint(adapter.base.name).encode())
    for path in _files(adapter.location.folder, "*config.json", *_WEIGHTS, *_TOKENIZER_FILES):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def tokens_name(name: str) -> str:
    """What to give `open_pretrained`, which needs a tokenizer and a config.json in one place."""
    if not (adapter := find_adapter(name)):
        return name
    if not adapter.tokenizer_files:
        return adapter.base.name
    folder = Path(tempfile.mkdtemp(dir=_scratch().name), adapter.location.folder.name or "adapter")
    folder.mkdir()
    for path in (*adapter.tokenizer_files, adapter.base.folder / "config.json"):
        shutil.copyfile(path, folder / path.name)
    return str(folder)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="promptmix-")


def _files(folder: Path, *patterns: str) -> list[Path]:
    return sorted({path for each in patterns for path in folder.glob(each) if path.is_file()})
