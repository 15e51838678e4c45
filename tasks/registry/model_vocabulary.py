"""A Hugging Face model's tokenizer as a `seqio.Vocabulary`."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import seqio
import tensorflow as tf

from ..examples.kinds.causal import CausalFormat
from ..vocabulary import ModelSpec, Tokenizer, load_tokenizer
from ..vocabulary.huggingface.pretrained import open_pretrained
from .tensors import call_python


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
        kind = open_pretrained(self.spec.name).prompt_format(self.spec.prompt_format)
        if kind == "seq2seq":
            return frozenset([self.eos_id])
        ends = CausalFormat(replace(self.spec, prompt_format=kind)).encoder.end_ids
        return frozenset([self.eos_id, *ends[-1:]])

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
