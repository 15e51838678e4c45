"""Folders of downloaded files under `PROMPTMIX_HOME`, which are checked before they are used."""

import functools
from pathlib import Path

from .errors import PromptmixError
from .manifest import FOLDER_MANIFEST, Manifest
from .verifying import manifest_checks


def seal_folder(folder: Path, pattern: str) -> None:
    """Writes the manifest of the files in `folder` that match `pattern`."""
    Manifest.of_files("download", folder, folder.glob(pattern)).write(folder / FOLDER_MANIFEST)


@functools.cache
def checked_folder(folder: Path) -> Path:
    """Raises if a file of it is damaged. It is not replaced, since the user may have edited it."""
    for check in manifest_checks("", folder / FOLDER_MANIFEST):
        if (verdict := check.run()).is_bad:
            raise PromptmixError(f"{verdict}. Delete {folder}, and it is downloaded again.")
    return folder
