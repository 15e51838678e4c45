"""Replaces a copy of rows that proves damaged while it is in use."""

import logging
from collections.abc import Callable, Sequence
from itertools import groupby

from ..checked_file import is_damage
from ..errors import SourceError, StoreError
from .arrow_file import ArrowFile, UnreadableCopyError

_log = logging.getLogger("promptmix")

# A picklable function that returns a split's files, and makes those that are missing.
Opener = Callable[[], Sequence[ArrowFile]]


def mended_copies(
    origin: str, files: Sequence[ArrowFile], error: UnreadableCopyError, open_files: Opener
) -> Sequence[ArrowFile]:
    """Remakes the damaged copies among `files`. Other processes may be reading or remaking them."""
    if not is_damage(error.cause):
        raise error
    problem = f"{error.file.path}, the copy of {origin}, is gone or damaged ({error.cause})"
    try:
        fresh = open_files()
        if damaged := [file for file in fresh if _is_damaged(file, error.file)]:
            for file in damaged:
                file.path.unlink(missing_ok=True)
            _log.warning("%s, and is made again.", problem)
            fresh = open_files()
    except OSError as failure:
        raise StoreError(
            f"{problem}, and cannot be replaced ({failure.strerror}). Run the command where "
            "PROMPTMIX_HOME can be written, or set it to another folder."
        ) from None
    except SourceError as failure:
        raise StoreError(f"{problem}, and cannot be made again. {failure}") from None
    if _identity(fresh) != _identity(files):
        raise StoreError(
            f"{problem}, and the source has changed since it was opened. Run the command again."
        )
    return fresh


def _is_damaged(file: ArrowFile, failed: ArrowFile) -> bool:
    return file.verify("").state == "damaged" if file.checksum else file == failed


def _identity(files: Sequence[ArrowFile]) -> list[tuple[str, int]]:
    """The rows of one fingerprint may be divided among files in another way."""
    runs = groupby(files, lambda file: file.fingerprint)
    return [(key, sum(sum(file.lengths) for file in run)) for key, run in runs]
