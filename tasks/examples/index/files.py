"""Named arrays of integers, in small files under `PROMPTMIX_HOME/index`."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from ... import settings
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


def pack_index(arrays: Arrays) -> bytes:
    header = json.dumps({name: len(values) for name, values in arrays.items()}).encode()
    # The gaps between row numbers compress far better than the numbers.
    gaps = (np.diff(values, prepend=0).astype(_NUMBER).tobytes() for values in arrays.values())
    return zlib.compress(b"".join([header, b"\n", *gaps]))


def unpack_index(content: bytes) -> Arrays:
    header, _, body = decompress_index(content).partition(b"\n")
    sizes = json.loads(header)
    gaps = np.split(np.frombuffer(body, _NUMBER), np.cumsum([0, *sizes.values()])[1:])
    return dict(zip(sizes, map(np.cumsum, gaps), strict=False))


def decompress_index(content: bytes) -> bytes:
    """Raises ValueError if it is damaged. It reads the index of any release."""
    try:
        return zlib.decompress(content)
    except zlib.error:
        raise ValueError("its checksum differs") from None
