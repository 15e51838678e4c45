"""Where a model's files are. A peft adapter has some of them in its base model."""

import functools
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...system import log
from ...system.errors import ModelError, first_line
from ...system.hub_access import cause_of, download, explain_refusal, status_of

_CONFIG = "config.json"
WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
VOCABULARY_FILES = ("tokenizer*", "*tokens*.json", "vocab*", "merges.txt", "*.model", "*.spm")
TOKENIZER_FILES = (*VOCABULARY_FILES, "chat_template.*")
_ADAPTER_CONFIG = "adapter_config.json"
_GENERATION = "generation_config.json"
_WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Location:
    name: str
    # For a model from the Hub, its folder in the cache, which may hold only the config so far.
    folder: Path
    commit: str | None = None
    online: bool = False

    def optional_file(self, name: str) -> Path | None:
        """A file that `transformers` does not know of, and so would not download."""
        if not self.online:
            return path if (path := self.folder / name).is_file() else None
        from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache

        if try_to_load_from_cache(self.name, name, revision=self.commit) is _CACHED_NO_EXIST:
            return None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.commit))
        except Exception as error:
            if status_of(error) in (403, 404):  # A mirror may answer 403 for a missing file.
                return None
            raise self.unreadable(name, error) from error

    def unreadable(self, part: str, error: Exception) -> ModelError:
        if refusal := explain_refusal(error):
            return ModelError(f"Cannot load the {part} of {self.name}: {refusal}")
        if self.online:
            fix = "Check the network, and the free space in the Hugging Face cache."
        elif self.commit:
            fix = "The Hub cannot be reached and its cache may lack files: run once with a network."
        else:
            fix = "Check that its files are all there, as save_pretrained writes them."
        cause = cause_of(error) if status_of(error) else first_line(error)
        return ModelError(f"Cannot load the {part} of {self.name} ({cause}). {fix}")


def locate(name_or_folder: str) -> Location:
    folder = Path(name_or_folder).expanduser()
    if (folder / _CONFIG).is_file():
        return Location(name_or_folder, folder)
    if folder.exists():
        raise ModelError(
            f"{name_or_folder} is not a folder with a {_CONFIG}. "
            "Name the folder that save_pretrained wrote, or a model on the Hugging Face Hub."
        )
    return _locate_on_hub(name_or_folder)


def _locate_on_hub(name: str) -> Location:
    from huggingface_hub import errors, try_to_load_from_cache

    cached = None
    try:
        if isinstance(config := try_to_load_from_cache(name, _CONFIG), str):
            cached = Path(config).parent
        # A model that is already cached need not wait for a busy Hub.
        is_here = bool(cached and matching(cached, *WEIGHTS))
        snapshot = Path(download(name, _CONFIG, waits=not is_here)).parent
        return Location(name, snapshot, snapshot.name, online=True)
    except errors.HFValidationError as error:
        raise ModelError(
            f"There is no folder {name}, and it is not a name on the Hugging Face Hub. "
            "Give a model's folder, or a name such as google/flan-t5-small."
        ) from error
    # The errors of the HTTP client inside huggingface_hub differ from release to release.
    except Exception as error:
        refusal = explain_refusal(error)
        if cached:
            if refusal:
                log.warn(f"{name} is read from the cache, as {refusal}")
            return Location(name, cached, cached.name)
        if refusal:
            raise ModelError(f"There is no folder {name}, and {refusal}") from error
        if status_of(error) in (401, 403, 404):
            raise ModelError(
                f"There is no folder {name}, and the Hugging Face Hub offers no model of that "
                f"name ({cause_of(error)}). Check the spelling; for a private or gated model, run "
                "`hf auth login`."
            ) from error
        raise ModelError(
            f"There is no folder {name}, and the Hugging Face Hub cannot be reached "
            f"({cause_of(error)}). Run once with a network, or give a model's folder."
        ) from error


def adapter_base(name: str) -> Location | None:
    """The adapter's base model, or None if `name` is not an adapter's folder."""
    folder = Path(name).expanduser()
    if not (path := folder / _ADAPTER_CONFIG).is_file() or matching(folder, *_WHOLE_WEIGHTS):
        return None
    fix = f"Set base_model_name_or_path in {path}."
    try:
        base = json.loads(path.read_bytes())["base_model_name_or_path"]
    except (ValueError, KeyError, TypeError):
        base = None
    if not base or not isinstance(base, str):
        raise ModelError(f"{name} is an adapter, but does not name its base model. {fix}")
    try:
        return locate(base)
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
    inherited = filter(None, [base.folder / _CONFIG, base.optional_file(_GENERATION)])
    for path in (*inherited, *matching(own, *TOKENIZER_FILES, _GENERATION)):
        shutil.copyfile(path, folder / path.name)
    return str(folder)


def matching(folder: Path, *patterns: str) -> list[Path]:
    return sorted({path for each in patterns for path in folder.glob(each) if path.is_file()})


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="promptmix-")
