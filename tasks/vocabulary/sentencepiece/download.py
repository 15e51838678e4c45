"""The path of a SentencePiece model, which is downloaded on first use if it is on the Hub."""

import tempfile
from pathlib import Path

from ...system import settings
from ...system.downloads import checked_folder, seal_folder
from ...system.errors import VocabularyError
from ...system.hub_access import cause_of, download, explain_refusal
from ...system.progress import status
from ..spec import HubModel

_FILE_NAME = "spiece.model"


def model_path(model: Path | HubModel) -> Path:
    if isinstance(model, Path):
        return model
    path = settings.home() / "vocabularies" / model.repository / model.revision / _FILE_NAME
    if not path.is_file():
        _download(model, path)
    return checked_folder(path.parent) / _FILE_NAME


def _download(model: HubModel, path: Path) -> None:
    status(f"Downloading the vocabulary of {model.repository}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            file = download(
                model.repository, _FILE_NAME, revision=model.revision, local_dir=scratch
            )
            Path(file).replace(path)
        seal_folder(path.parent, _FILE_NAME)
    # The errors of the HTTP client inside huggingface_hub differ from release to release.
    except Exception as error:
        offline = f"({cause_of(error)}). Run `promptmix fetch` once with a network."
        refusal = explain_refusal(error)
        raise VocabularyError(
            f"Cannot download the vocabulary of {model.repository}"
            + (f": {refusal}" if refusal else f" from the Hugging Face Hub {offline}")
            + f" Or copy that repository's {_FILE_NAME} to {path}."
        ) from error
