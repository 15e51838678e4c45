"""A SentencePiece model as a `Tokenizer`."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...system.errors import VocabularyError, suggest
from ..spec import PEGASUS_NEWLINE, PEGASUS_SHIFT, VocabularySpec
from ..tokenizer import IGNORED_LABEL, SpecialTokens

if TYPE_CHECKING:
    import pyarrow as pa

    from .fast.batch import BatchEncoder

_NEWLINE_BY_TYPE = {"sentencepiece": None, "sentencepiece_newline": PEGASUS_NEWLINE}


class TextEncoder:
    """A SentencePiece vocabulary. Get one from `load_encoder`, which loads each only once.

    Args:
        spec: The model, and the layout of its ids.

    Attributes:
        pad_id: Always 0.
        eos_id: Always 1.
        unk_id: The id of the unknown piece.
        vocab_size: The number of ids, including shifted-in ones and sentinels.
    """

    # `load_model` refuses a model with other ids for these.
    pad_id = 0
    eos_id = 1
    special = SpecialTokens()

    def __init__(self, spec: VocabularySpec) -> None:
        from .download import model_path
        from .layout import load_model

        self.spec = spec
        self.processor = load_model(model_path(spec.model), spec)
        """SentencePiece with the final ids. It does not turn line feeds into `spec.newline`."""
        self.vocab_size: int = self.processor.vocab_size()
        self.unk_id: int = self.processor.unk_id()

    def __reduce__(self) -> tuple[object, ...]:
        return load_encoder, (self.spec,)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the model's content and the settings, not with where the file lies."""
        model = self.processor.serialized_model_proto()
        return hashlib.sha256(f"{self.spec.newline or ''}\n".encode() + model).hexdigest()

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without EOS.

        Args:
            text: A line feed in it counts as a space, unless the vocabulary has a `newline` piece.
        """
        if self.spec.newline:
            text = text.replace("\n", self.spec.newline)
        ids: list[int] = self.processor.encode(text)
        return ids

    def encode_literally(self, text: str) -> list[int]:
        """The same as `encode`, since no text encodes to SentencePiece's control pieces.

        Args:
            text: Any text. A `</s>` in it is ordinary characters.
        """
        return self.encode(text)

    def encode_batch(self, texts: pa.StringArray, *, eos: bool = False) -> pa.ListArray:
        """What `encode` gives for each text, as lists of int32. It is faster where words repeat.

        Args:
            texts: An Arrow array of strings, without nulls.
            eos: Whether to end each list with EOS.
        """
        return self._batch_encoder.encode(texts, eos)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, up to the first EOS.

        Args:
            ids: Padding and -100 are skipped. Any other id out of range is read as unknown.
        """
        kept = []
        for id_ in map(int, ids):
            if id_ == self.eos_id:
                break
            if id_ != IGNORED_LABEL:
                kept.append(id_ if 0 <= id_ < self.vocab_size else self.unk_id)
        text: str = self.processor.decode(kept)
        return text.replace(self.spec.newline, "\n") if self.spec.newline else text

    @functools.cached_property
    def _batch_encoder(self) -> BatchEncoder:
        from .fast.batch import BatchEncoder

        return BatchEncoder(self.processor, self.spec.newline)


@functools.cache
def load_encoder(spec: VocabularySpec) -> TextEncoder:
    """Loads a vocabulary, once per process. A preset is downloaded on first use.

    Args:
        spec: The vocabulary, such as `VocabularySpec.parse("t5", Path())`.
    """
    return TextEncoder(spec)


def create_text_encoder(encoder_type: str, model_file: str | os.PathLike[str]) -> TextEncoder:
    """Loads a SentencePiece model as PEGASUS does, with its ids from 2 on shifted up by 103.

    Args:
        encoder_type: `"sentencepiece"`, or `"sentencepiece_newline"` to encode line feeds as `<n>`.
        model_file: The path of the model. It must have padding at id 0 and EOS at id 1.
    """
    if encoder_type not in _NEWLINE_BY_TYPE:
        raise VocabularyError(
            f"There is no encoder type {encoder_type!r}. {suggest(encoder_type, _NEWLINE_BY_TYPE)}"
        )
    newline = _NEWLINE_BY_TYPE[encoder_type]
    return load_encoder(VocabularySpec.from_file(os.fspath(model_file), PEGASUS_SHIFT, newline))
