"""promptmix's vocabularies as `seqio.Vocabulary`."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import seqio
import tensorflow as tf
from sentencepiece import SentencePieceProcessor

from ..examples.kinds.causal import CausalFormat
from ..examples.limits import prompt_format_of
from ..vocabulary import ModelSpec, Tokenizer, VocabularySpec, load_encoder, load_tokenizer
from ..vocabulary.sentencepiece.download import model_path
from ..vocabulary.spec import PEGASUS_SHIFT
from ..vocabulary.tokenizer import IGNORED_LABEL
from .tensors import call_python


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
    def tokenizer(self) -> SentencePieceProcessor:
        """SentencePiece with this vocabulary's ids. It does not replace line feeds.

        seqio's class takes the size and the special ids from it.
        """
        return load_encoder(self.spec).processor

    @property
    def sp_model(self) -> bytes:
        """The serialised model of `tokenizer`."""
        return bytes(self.tokenizer.serialized_model_proto())

    def _encode(self, s: str | bytes) -> list[int]:
        return load_encoder(self.spec).encode(s.decode() if isinstance(s, bytes) else s)

    def _decode(self, ids: Iterable[int]) -> str:
        return load_encoder(self.spec).decode(ids)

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
        extra_ids: How many sentinels to add after the last id, where t5's span corruption looks for
            them. Ids 2 to 101 then stay reserved, and are no sentinels.
    """

    def __init__(
        self,
        model_file: str | Path,
        shift: int = PEGASUS_SHIFT,
        newline: str | None = None,
        extra_ids: int = 0,
    ) -> None:
        spec = VocabularySpec.from_file(model_file, shift, newline)
        super().__init__(replace(spec, extra_ids=extra_ids))


class ModelVocabulary(seqio.Vocabulary):  # type: ignore[misc]
    """Holds only a spec, so it pickles and hashes without reading the model's files."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ModelVocabulary):
            return False
        if other.spec.name == self.spec.name:
            return True
        return other._tokenizer.fingerprint == self._tokenizer.fingerprint

    def __hash__(self) -> int:
        # Equal vocabularies may have different names.
        return hash(ModelVocabulary)

    def __repr__(self) -> str:
        return f"ModelVocabulary({self.spec.name})"

    @property
    def bos_id(self) -> int | None:
        """The token that the tokenizer puts before a text, if any."""
        return next(iter(self._tokenizer.special.before_input), None)

    @property
    def eos_id(self) -> int:
        return self._tokenizer.eos_id

    @property
    def pad_id(self) -> int:
        return self._tokenizer.pad_id

    @property
    def unk_id(self) -> int | None:
        return self._tokenizer.unk_id

    @property
    def _base_vocab_size(self) -> int:
        return self._tokenizer.vocab_size

    @property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.spec)

    @cached_property
    def _stop_ids(self) -> frozenset[int]:
        """A chat template may end a turn with another token than EOS."""
        kind = prompt_format_of(self.spec)
        if kind == "seq2seq":
            return frozenset([self.eos_id])
        ends = CausalFormat(replace(self.spec, prompt_format=kind)).encoder.end_ids
        return frozenset([self.eos_id, *ends])

    def _encode(self, s: str | bytes) -> list[int]:
        return self._tokenizer.encode(s.decode() if isinstance(s, bytes) else s)

    def _decode(self, ids: Iterable[int]) -> str:
        answer = itertools.takewhile(lambda id_: id_ not in self._stop_ids, map(int, ids))
        # A model may have more outputs than its tokenizer has tokens.
        known = range(self.vocab_size)
        return self._tokenizer.decode([id_ for id_ in answer if id_ in known])

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        def encode(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            ids = list(map(self._encode, texts))
            lengths = np.array(list(map(len, ids)), np.int64)
            return np.fromiter(itertools.chain(*ids), np.int32), lengths

        s = tf.convert_to_tensor(s)
        results = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.int64)]
        ids, lengths = call_python(encode, [tf.reshape(s, [-1])], results)
        return tf.RaggedTensor.from_row_lengths(ids, lengths) if s.shape.rank else ids

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        def decode(ids: np.ndarray) -> np.ndarray:
            texts = np.empty(ids.shape[:-1], object)
            for place in np.ndindex(texts.shape):
                texts[place] = self._decode(ids[place]).encode()
            return texts

        return call_python(decode, [ids], [tf.TensorSpec(ids.shape[:-1], tf.string)])[0]
