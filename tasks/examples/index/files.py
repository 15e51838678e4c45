"""Named arrays of integers, in small files under `PROMPTMIX_HOME/index`."""

import json
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ... import log, settings
from ...files import atomic_path
from ..fingerprints import FORMAT_VERSION, digest, recipe
from .scan import Scannable

# Raise this when the layout changes, or the same recipe and rows would give other numbers.
_VERSION = 2
_NUMBER = np.dtype("<i8")
Arrays = dict[str, np.ndarray]


def index_path(part: str, split: Scannable) -> Path:
    # Fitting drops no row, and its recipe would load the vocabulary.
    task = replace(split.task, prompt=replace(split.task.prompt, fit_length=0))
    leaves_out = bool(task.dataset.left_out_rows(split.name))
    text = recipe(task, text_only=True)
    name = digest(FORMAT_VERSION, part, text, split.data_fingerprint, leaves_out)
    return settings.home() / f"index/v{_VERSION}/{name}.index"


def read_index(path: Path) -> Arrays | None:
    """None if it is missing or damaged."""
    try:
        header, _, body = unpack_index(path.read_bytes()).partition(b"\n")
        sizes = json.loads(header)
        gaps = np.split(np.frombuffer(body, _NUMBER), np.cumsum([0, *sizes.values()])[1:])
    except OSError:
        return None
    except ValueError:
        log.warn(f"{path} is damaged, and is made again.")
        return None
    return dict(zip(sizes, map(np.cumsum, gaps), strict=False))


def unpack_index(content: bytes) -> bytes:
    try:
        return zlib.decompress(content)
    except zlib.error:
        raise ValueError("its checksum differs") from None


def write_index(path: Path, arrays: Arrays) -> None:
    """Does nothing where it cannot write, since the file only saves time."""
    header = json.dumps({name: len(values) for name, values in arrays.items()}).encode()
    # The gaps between row numbers compress far better than the numbers.
    gaps = (np.diff(values, prepend=0).astype(_NUMBER).tobytes() for values in arrays.values())
    with suppress(OSError), atomic_path(path) as scratch:
        scratch.write_bytes(zlib.compress(b"".join([header, b"\n", *gaps])))
