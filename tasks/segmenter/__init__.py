"""Splits text into sentences and tokens. Importing this loads neither ONNX Runtime nor NumPy."""

from ..system.errors import SegmenterError
from .segmenter import Segmenter, Sentence, Token, default_model_fingerprint

__all__ = ["Segmenter", "SegmenterError", "Sentence", "Token", "default_model_fingerprint"]
