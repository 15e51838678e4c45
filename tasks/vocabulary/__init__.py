"""Tokenizers: SentencePiece, with its own ids or shifted ones, and Hugging Face's."""

from .encoder import TextEncoder, create_text_encoder, load_encoder
from .hugging_face import HuggingFaceTokenizer
from .pretrained import ModelSpec, load_tokenizer
from .spec import VocabularySpec
from .tokenizer import Tokenizer

__all__ = [
    "HuggingFaceTokenizer",
    "ModelSpec",
    "TextEncoder",
    "Tokenizer",
    "VocabularySpec",
    "create_text_encoder",
    "load_encoder",
    "load_tokenizer",
]
