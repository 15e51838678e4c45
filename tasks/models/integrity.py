"""Checks a model against the manifest that training left with it."""

from pathlib import Path

from ..system import log
from ..system.errors import ModelError
from ..system.manifest import FOLDER_MANIFEST, FileEntry, Manifest, ManifestError
from ..system.verifying import Check

WEIGHTS_SUFFIX = ".safetensors"
# The other files that loading a model reads. The optimizer's are large and are not checked.
_SETTINGS_SUFFIXES = (".json", ".jinja", ".model", ".txt")


def listed_files(folder: Path) -> dict[str, FileEntry | None] | None:
    """Empty if the folder has no manifest, and None if that is damaged."""
    try:
        return (Manifest.read(folder / FOLDER_MANIFEST) or Manifest("model")).files
    except ManifestError:
        return None


def check_model(folder: Path) -> None:
    """Refuses damaged weights. People do edit a model's settings, so those get a warning."""
    if (listed := listed_files(folder)) is None:
        log.warn(
            f"{folder / FOLDER_MANIFEST} is damaged, so the weights beside it cannot be verified."
        )
        return
    for name, entry in listed.items():
        if not entry or not name.endswith((WEIGHTS_SUFFIX, *_SETTINGS_SUFFIXES)):
            continue
        verdict = Check.of_file(name, folder / name, entry).run()
        # A run in progress may have replaced the model since the manifest was read.
        if verdict.state != "damaged" or listed_files(folder) != listed:
            continue
        if name.endswith(WEIGHTS_SUFFIX):
            raise ModelError(
                f"{verdict}. Use another copy or checkpoint; `promptmix verify` on the run shows "
                "which are sound. If you changed the weights on purpose, delete "
                f"{folder / FOLDER_MANIFEST}."
            )
        log.warn(f"{verdict.path} was edited or damaged after training.")
