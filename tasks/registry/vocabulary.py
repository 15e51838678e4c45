"""promptmix's vocabularies as `seqio.Vocabulary`."""

import re
from collections.abc import Iterable
from pathlib import Path

import seqio
import tensorflow as tf
import tensorflow_text
from sentencepiece import SentencePieceProcessor

from ..vocabulary import TextEncoder, VocabularySpec, load_encoder
from ..vocabulary.sentencepiece.download import model_path
from ..vocabulary.spec import PEGASUS_SHIFT
from ..vocabulary.tokenizer import IGNORED_LABEL


class SpecVocabulary(seqio.SentencePieceVocabulary):  # type: ignore[misc]
    """Holds only a spec, so it pickles and hashes without loading the model.

    Equality compares the models, where seqio's class compares file names and arguments. Python
    tries a subclass's `__eq__` first, so this holds on either side of `==`.
    """

    def __init__(self, spec: VocabularySpec) -> None:
        super().__init__(spec.name, extra_ids=spec.extra_ids)
        self.spec = spec

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, seqio.SentencePieceVocabulary):
            return NotImplemented
        spec = other.spec if isinstance(other, SpecVocabulary) else None
        if spec and spec.model == self.spec.model:
            return spec == self.spec
        # Sentinels, shifts and normalisation are all in the model. Replacing line feeds is not.
        newline = spec.newline if spec else None
        return newline == self.spec.newline and self.sp_model == other.sp_model

    def __hash__(self) -> int:
        # Any other field of the spec may differ between equal vocabularies.
        return hash(self.spec.newline)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spec.name})"

    __str__ = __repr__

    def load_model(self) -> None:
        load_encoder(self.spec)

    @property
    def sentencepiece_model_file(self) -> str:
        """The model file, which together with `extra_ids` gives this vocabulary's ids."""
        if self.spec.shift or self.spec.newline:
            raise AttributeError(f"No file has the ids of {self}. Use its sp_model.")
        return str(model_path(self.spec.model))

    @property
    def eos_id(self) -> int:
        return TextEncoder.eos_id

    @property
    def bos_id(self) -> int:
        """-1 if the model has none, as in `seqio.SentencePieceVocabulary`."""
        return int(self.tokenizer.bos_id())

    @property
    def unk_id(self) -> int:
        return self._encoder.unk_id

    @property
    def vocab_size(self) -> int:
        return self._encoder.vocab_size

    @property
    def tokenizer(self) -> SentencePieceProcessor:
        """SentencePiece with this vocabulary's ids. It does not replace line feeds."""
        return self._encoder.processor

    @property
    def sp_model(self) -> bytes:
        """The serialised model of `tokenizer`."""
        return bytes(self.tokenizer.serialized_model_proto())

    @property
    def tf_tokenizer(self) -> tensorflow_text.SentencepieceTokenizer:
        # Not kept: the tokenizer belongs to the graph that is being built.
        return tensorflow_text.SentencepieceTokenizer(model=self.sp_model)

    @property
    def _base_vocab_size(self) -> int:
        # seqio decodes ids from here on as unknown, so the sentinels have to count.
        return self.vocab_size

    @property
    def _encoder(self) -> TextEncoder:
        return load_encoder(self.spec)

    def _encode(self, s: str | bytes) -> list[int]:
        return self._encoder.encode(s.decode() if isinstance(s, bytes) else s)

    def _decode(self, ids: Iterable[int]) -> str:
        return self._encoder.decode(ids)

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        if self.spec.newline:
            s = tf.strings.regex_replace(s, "\n", self.spec.newline.replace("\\", r"\\"))
        return self.tf_tokenizer.tokenize(s)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(ids, tf.int32)
        ids = tf.where(tf.equal(ids, IGNORED_LABEL), self.pad_id, ids)
        text = self.tf_tokenizer.detokenize(tf.where(ids < 0, self.unk_id, ids))
        if self.spec.newline:
            text = tf.strings.regex_replace(text, re.escape(self.spec.newline), "\n")
        return text


class ShiftedVocabulary(SpecVocabulary):
    """A `seqio.Vocabulary` whose ids, except padding and EOS, move up by `shift`, as in PEGASUS.

    The model is loaded on first use. Two vocabularies are equal if their shifted models and their
    `newline` are, wherever the files are.

    Args:
        model_file: A SentencePiece model with padding at id 0 and EOS at id 1.
        shift: How many ids to reserve after EOS. With 103 or more, ids 2 to 101 are the sentinels
            `<extra_id_0>` to `<extra_id_99>`, and id 103 is the speech placeholder.
        newline: A piece, such as "<n>", that line feeds are encoded as and decoded from. With None,
            SentencePiece's default rules treat a line feed as a space.
    """

    def __init__(
        self, model_file: str | Path, shift: int = PEGASUS_SHIFT, newline: str | None = None
    ) -> None:
        super().__init__(VocabularySpec.from_file(model_file, shift, newline))
