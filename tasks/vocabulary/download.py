"""The file of a model, downloaded on first use if it is on the Hub."""

import sys
import tempfile
from pathlib import Path

from .. import settings
from ..errors import VocabularyError
from .spec import HubModel

_FILE_NAME = "spiece.model"


def model_path(model: Path | HubModel) -> Path:
    if isinstance(model, Path):
        return model
    path = settings.home() / "vocabularies" / model.repository / model.revision / _FILE_NAME
    if not path.is_file():
        _download(model, path)
    return path


def _download(model: HubModel, path: Path) -> None:
    import huggingface_hub

    print(f"Downloading the vocabulary of {model.repository}", file=sys.stderr)
    try:
        # With no network this fails at once, where a download would retry for 23 seconds.
        url = huggingface_hub.hf_hub_url(model.repository, _FILE_NAME, revision=model.revision)
        huggingface_hub.get_hf_file_metadata(url)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            fetched = huggingface_hub.hf_hub_download(
                model.repository, _FILE_NAME, revision=model.revision, local_dir=scratch
            )
            Path(fetched).replace(path)
    # The errors of the HTTP client inside huggingface_hub differ from release to release.
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise VocabularyError(
            f"Cannot download the vocabulary of {model.repository} from the Hugging Face Hub "
            f"({cause}). Run `promptmix fetch` once with a network, or copy that repository's "
            f"{_FILE_NAME} to {path}."
        ) from error
