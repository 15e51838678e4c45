"""Folders of downloaded files under `PROMPTMIX_HOME`, which are checked before they are used."""

import shutil
from contextlib import suppress
from pathlib import Path

from . import log
from .errors import PromptmixError
from .manifest import FOLDER_MANIFEST, Manifest
from .verifying import manifest_checks

DAMAGED_SUFFIX = ".damaged"
_checked: set[Path] = set()


def seal_folder(folder: Path, pattern: str) -> None:
    """Writes the manifest of the files in `folder` that match `pattern`."""
    Manifest.of_files("download", folder, folder.glob(pattern)).write(folder / FOLDER_MANIFEST)


def is_whole(folder: Path) -> bool:
    """Whether the folder exists and matches its checksums. It is checked once per process.

    A damaged folder is renamed and not deleted, in case the user edited it on purpose.
    """
    if folder in _checked or not folder.is_dir():
        return folder.is_dir()
    verdicts = (check.run() for check in manifest_checks("", folder / FOLDER_MANIFEST))
    if (fault := next((each for each in verdicts if each.is_bad), None)) is None:
        _checked.add(folder)
        return True
    problem = f"{fault.path} is {fault.state}"
    aside = folder.with_name(folder.name + DAMAGED_SUFFIX)
    try:
        with suppress(FileNotFoundError):  # Another process was first.
            shutil.rmtree(aside, ignore_errors=True)
            folder.rename(aside)
    except OSError as error:
        raise PromptmixError(
            f"{problem}, and cannot be replaced ({error.strerror}). Run the command where "
            "PROMPTMIX_HOME can be written, or set it to another folder."
        ) from None
    log.warn(f"{problem}. Its folder is set aside as {aside.name}, and is downloaded again.")
    return False
