"""Small files of numbers under `PROMPTMIX_HOME/index`, which cache the results of row scans."""

from __future__ import annotations

import logging
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import settings
from ..files import atomic_path
from .fingerprints import FORMAT_VERSION, digest, recipe

if TYPE_CHECKING:
    from .lazy import LazySplit

_log = logging.getLogger("promptmix")

# Raise this when the same recipe and rows would give other numbers.
_VERSION = 1
_NUMBER = np.dtype("<i8")


def index_path(kind: str, split: LazySplit) -> Path:
    task = split.task
    # Fitting drops no row, and its recipe would load the vocabulary.
    if task.prompt.fit_length:
        task = replace(task, prompt=replace(task.prompt, fit_length=0))
    leaves_out = bool(task.dataset.left_out_rows(split.name))
    text = recipe(task, text_only=True)
    name = digest(FORMAT_VERSION, kind, text, split.data_fingerprint, leaves_out)
    return settings.home() / f"index/v{_VERSION}/{name}.index"


def read_index(path: Path) -> np.ndarray | None:
    """None if it is missing or damaged, which zlib's checksum shows."""
    try:
        return unpack_index(path.read_bytes())
    except OSError:
        return None
    except ValueError:
        _log.warning("%s is damaged, and is made again.", path)
        return None


def unpack_index(content: bytes) -> np.ndarray:
    try:
        return np.frombuffer(zlib.decompress(content), _NUMBER)
    except zlib.error:
        raise ValueError("its checksum differs") from None


def write_index(path: Path, numbers: np.ndarray) -> None:
    """Does nothing where it cannot write, since the file only saves time."""
    with suppress(OSError), atomic_path(path) as scratch:
        scratch.write_bytes(zlib.compress(numbers.astype(_NUMBER).tobytes()))
