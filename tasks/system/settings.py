"""The environment variables and folders that promptmix reads."""

import functools
import os
import tomllib
from pathlib import Path
from typing import Any

import platformdirs

from . import log


def home() -> Path:
    """Where templates, vocabularies and the store are kept."""
    return _folder("PROMPTMIX_HOME") or platformdirs.user_cache_path("promptmix")


def data_folder() -> Path | None:
    """A folder of datasets that is read before the Hub."""
    folder = _folder("PROMPTMIX_DATA")
    if folder and not folder.is_dir():
        log.warn_once(
            f"PROMPTMIX_DATA is {folder}, which is not a folder, so datasets come from the Hub. "
            "Correct it, or unset it."
        )
    return folder


def default_experiment() -> str | None:
    return os.environ.get("PROMPTMIX_EXPERIMENT") or None


def vocabulary_override() -> str | None:
    return os.environ.get("PROMPTMIX_VOCABULARY") or None


def templates_override() -> str | None:
    return os.environ.get("PROMPTMIX_TEMPLATES") or None


def trusted_copies() -> list[str]:
    """The ids of third parties' repositories that may stand in for a missing dataset."""
    return os.environ.get("PROMPTMIX_TRUSTED_COPIES", "").replace(",", " ").split()


def embedding_model() -> str:
    """A folder with the model that judges rephrased rows, or "none". Empty means the Hub's."""
    return os.environ.get("PROMPTMIX_EMBEDDINGS", "")


def packaged_data() -> Path:
    """The folder of files that ship with promptmix."""
    from importlib import resources

    return Path(str(resources.files("promptmix.data")))


@functools.cache
def packaged_table(name: str) -> dict[str, Any]:
    """A TOML file that ships with promptmix. Callers share the result, and must not change it."""
    return tomllib.loads((packaged_data() / name).read_text(encoding="utf-8"))


def _folder(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None
