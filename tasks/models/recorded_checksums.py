"""The checksums that training leaves with a model, in a checkpoint or at the top of a run."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ..checksums import FOLDER_CHECKSUMS, seal, unseal, verify_file, verify_sealed
from ..errors import ModelError
from ..files import atomic_path

WEIGHTS_SUFFIX = ".safetensors"
_VERSION = 1
# The other files that loading a model reads. The optimizer's are large and are not checked.
_SETTINGS_SUFFIXES = (".json", ".jinja", ".model", ".txt")
_logger = logging.getLogger("promptmix")


def read_checksums(folder: Path) -> dict[str, str]:
    """Checksums by path within `folder`. Empty if its list is missing or damaged."""
    path = folder / FOLDER_CHECKSUMS
    if verify_sealed(folder.name, path).state != "ok":
        return {}
    return dict(unseal(path.read_bytes())["files"])


def write_checksums(folder: Path, files: Mapping[str, str]) -> None:
    with atomic_path(folder / FOLDER_CHECKSUMS) as scratch:
        scratch.write_bytes(seal({"version": _VERSION, "files": dict(files)}))


def check_model(folder: Path) -> None:
    """Refuses damaged weights. People do edit a model's settings, so those get a warning."""
    if verify_sealed(folder.name, folder / FOLDER_CHECKSUMS).state == "damaged":
        _logger.warning(
            "promptmix: %s is damaged, so the weights beside it cannot be verified.",
            folder / FOLDER_CHECKSUMS,
        )
    recorded = read_checksums(folder)
    for name, expected in recorded.items():
        if not name.endswith((WEIGHTS_SUFFIX, *_SETTINGS_SUFFIXES)):
            continue
        verdict = verify_file(name, folder / name, expected)
        # A run in progress may have replaced the model since the checksums were read.
        if verdict.state != "damaged" or read_checksums(folder) != recorded:
            continue
        if name.endswith(WEIGHTS_SUFFIX):
            raise ModelError(
                f"{verdict.path} is damaged ({verdict.detail}). Use another copy or checkpoint; "
                f"`promptmix verify` on the run shows which are sound. If you changed the weights "
                f"on purpose, delete {folder / FOLDER_CHECKSUMS}."
            )
        _logger.warning("promptmix: %s was edited or damaged after training.", verdict.path)
