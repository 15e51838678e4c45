"""What the processor needs of a vocabulary, from promptmix's or from Hugging Face's."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import VocabularyError
from ..vocabulary import VocabularySpec, load_encoder
from .markers import placeholder_id


class VocabularyTokenizer:
    pads_left = False

    def __init__(self, spec: VocabularySpec, placeholder: int | None) -> None:
        self.placeholder = placeholder_id(spec) if placeholder is None else placeholder
        self._encoder = load_encoder(spec)
        self.pad_id = self._encoder.pad_id
        _check_range(self.placeholder, self._encoder.vocab_size)

    def encode(self, text: str) -> list[int]:
        return _without_placeholder(self._encoder.encode(text), self.placeholder)

    def decode(self, ids: Iterable[int], **options: Any) -> str:
        return self._encoder.decode(ids, **options)


class HuggingFaceTokenizer:
    def __init__(self, tokenizer: Any, marker: str, placeholder: int | None) -> None:
        if placeholder is None and (placeholder := tokenizer.get_vocab().get(marker)) is None:
            raise VocabularyError(
                f"The tokenizer has no token {marker}. Give an unused id as speech_token_index "
                f"(255999 for Gemma), or call tokenizer.add_tokens([{marker!r}], "
                "special_tokens=True) and resize the model's embeddings."
            )
        _check_range(placeholder, len(tokenizer))
        self.placeholder: int = placeholder
        # Decoder-only tokenizers often lack one. Any id will do, since padding is masked.
        known = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        self.pad_id: int = next(id_ for id_ in known if id_ is not None)
        self.pads_left = tokenizer.padding_side == "left"
        self._tokenizer = tokenizer

    def encode(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text, add_special_tokens=False)
        if self.placeholder in ids:
            ids = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return _without_placeholder(ids, self.placeholder)

    def decode(self, ids: Iterable[int], **options: Any) -> str:
        return str(self._tokenizer.decode(list(map(int, ids)), **options))


def speech_tokenizer(
    tokenizer: Any, marker: str, placeholder: int | None
) -> VocabularyTokenizer | HuggingFaceTokenizer:
    if isinstance(tokenizer, str | Path):
        tokenizer = VocabularySpec.parse(str(tokenizer), Path.cwd())
    if isinstance(spec := getattr(tokenizer, "spec", tokenizer), VocabularySpec):
        return VocabularyTokenizer(spec, placeholder)
    return HuggingFaceTokenizer(tokenizer, marker, placeholder)


def _check_range(placeholder: int, size: int) -> None:
    if not 0 <= placeholder < size:
        raise VocabularyError(
            f"speech_token_index is {placeholder}, but the vocabulary has {size} ids. "
            "Give one of those that no text uses."
        )


def _without_placeholder(ids: list[int], placeholder: int) -> list[int]:
    if placeholder in ids:
        raise ValueError(
            f"Ordinary text encodes to the placeholder id {placeholder}, so a model would put "
            "audio there. Give an unused or special token's id as speech_token_index."
        )
    return ids
