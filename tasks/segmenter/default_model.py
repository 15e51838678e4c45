"""The English model that ships with promptmix."""

import functools
import hashlib
from pathlib import Path

from ..settings import packaged_data


def default_model_path() -> Path:
    return packaged_data() / "segmenter/en.onnx"


@functools.cache
def default_model_fingerprint() -> str:
    """The SHA-256 of the model's file."""
    return hashlib.sha256(default_model_path().read_bytes()).hexdigest()
