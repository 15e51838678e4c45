"""SentencePiece vocabularies, with their own ids or shifted ones, and no TensorFlow."""

from .encoder import TextEncoder, create_text_encoder, load_encoder
from .spec import VocabularySpec

__all__ = ["TextEncoder", "VocabularySpec", "create_text_encoder", "load_encoder"]
