"""Tokenizers: SentencePiece, with its own ids or shifted ones, and Hugging Face's."""

from .huggingface.pretrained import open_pretrained
from .huggingface.wrapper import HuggingFaceTokenizer
from .sentencepiece.encoder import TextEncoder, create_text_encoder, load_encoder
from .spec import ModelSpec, VocabularySpec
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


def load_tokenizer(spec: VocabularySpec | ModelSpec) -> Tokenizer:
    """Loads a tokenizer, and downloads its files on first use.

    Args:
        spec: A SentencePiece vocabulary, or a Hugging Face model.
    """
    if isinstance(spec, ModelSpec):
        return open_pretrained(spec.name, spec.chat_template).tokenizer
    return load_encoder(spec)
