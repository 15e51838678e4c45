"""Where a model's files are, and what identifies them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from ... import log
from ...errors import ModelError, first_line
from ...hub_access import cause_of, download, explain_refusal, status_of

_CONFIG = "config.json"
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
# Configuration, weights, tokenizer and recorded vocabulary; not results kept beside them.
_MODEL_FILES = (
    *("*config.json", *_WEIGHTS, "*.index.json"),
    *("tokenizer*", "*tokens*.json", "vocab*", "merges.txt", "*.model", "*.spm"),
)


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


def model_fingerprint(name_or_folder: str) -> str:
    """Changes with the weights, configuration or tokenizer, and not with a folder's place."""
    location = locate(name_or_folder)
    if location.commit:
        return location.commit
    digest = hashlib.sha256()
    for path in sorted({path for kind in _MODEL_FILES for path in location.folder.glob(kind)}):
        if path.is_file():
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _locate_on_hub(name: str) -> Location:
    from huggingface_hub import errors, try_to_load_from_cache

    cached = None
    try:
        if isinstance(config := try_to_load_from_cache(name, _CONFIG), str):
            cached = Path(config).parent
        # A model that is already cached need not wait for a busy Hub.
        is_here = bool(cached and any(any(cached.glob(kind)) for kind in _WEIGHTS))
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
