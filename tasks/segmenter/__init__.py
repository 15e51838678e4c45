"""Splits text into sentences and tokens. Importing this loads neither ONNX Runtime nor NumPy."""

from .default_model import default_model_fingerprint
from .errors import SegmenterError
from .segmenter import Segmenter
from .spans import Sentence, Token

__all__ = ["Segmenter", "SegmenterError", "Sentence", "Token", "default_model_fingerprint"]
