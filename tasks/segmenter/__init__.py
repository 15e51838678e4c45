"""Sentences and tokens from text, on ONNX Runtime. Importing this loads neither it nor NumPy."""

from .default_model import default_model_fingerprint
from .errors import SegmenterError
from .segmenter import Segmenter
from .spans import Sentence, Token

__all__ = ["Segmenter", "SegmenterError", "Sentence", "Token", "default_model_fingerprint"]
