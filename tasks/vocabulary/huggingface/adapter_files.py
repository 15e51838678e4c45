"""Where a folder that holds a peft adapter has its base model and its tokenizer."""

import functools
import json
import shutil
import tempfile
from pathlib import Path

from ...errors import ModelError
from . import location
from .location import Location

TOKENIZER_FILES = (
    *("tokenizer*", "*tokens*.json", "vocab*", "merges.txt", "*.model", "*.spm"),
    "chat_template.*",
)
_CONFIG = "adapter_config.json"
_GENERATION = "generation_config.json"
_WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def adapter_base(name: str) -> Location | None:
    """The adapter's base model, or None if `name` is not an adapter's folder."""
    folder = Path(name).expanduser()
    if not (path := folder / _CONFIG).is_file() or matching(folder, *_WHOLE_WEIGHTS):
        return None
    fix = f"Set base_model_name_or_path in {path}."
    try:
        base = json.loads(path.read_bytes())["base_model_name_or_path"]
    except (ValueError, KeyError, TypeError):
        base = None
    if not base or not isinstance(base, str):
        raise ModelError(f"{name} is an adapter, but does not name its base model. {fix}")
    try:
        return location.locate(base)
    except ModelError as error:
        raise ModelError(f"{name} is an adapter of {base}. {error} {fix}") from error


def tokens_name(name: str) -> str:
    """A model name or folder that has both the tokenizer and the config.json of `name`."""
    if not (base := adapter_base(name)):
        return name
    own = Path(name).expanduser()
    if not matching(own, *TOKENIZER_FILES):
        return base.name
    folder = Path(tempfile.mkdtemp(dir=_scratch().name), own.name or "adapter")
    folder.mkdir()
    inherited = filter(None, [base.folder / "config.json", base.optional_file(_GENERATION)])
    for path in (*inherited, *matching(own, *TOKENIZER_FILES, _GENERATION)):
        shutil.copyfile(path, folder / path.name)
    return str(folder)


def matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted({path for each in patterns for path in folder.glob(each) if path.is_file()})


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="promptmix-")
