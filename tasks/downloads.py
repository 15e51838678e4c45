"""Folders of downloaded files under `PROMPTMIX_HOME`, which are checked before they are used."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from .checksums import verify_folder
from .errors import PromptmixError

_log = logging.getLogger("promptmix")

DAMAGED_SUFFIX = ".damaged"
_checked: set[Path] = set()


def is_whole(folder: Path) -> bool:
    """Whether the folder exists and matches its checksums. It is checked once per process.

    A damaged folder is renamed and not deleted, in case the user edited it on purpose.
    """
    if folder in _checked or not folder.is_dir():
        return folder.is_dir()
    faults = (each for each in verify_folder("", folder) if each.state in ("damaged", "missing"))
    if (fault := next(faults, None)) is None:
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
    _log.warning("%s. Its folder is set aside as %s, and is downloaded again.", problem, aside.name)
    return False
