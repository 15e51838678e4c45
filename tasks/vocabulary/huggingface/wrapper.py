"""A tokenizer from `transformers` as a `Tokenizer`. It needs neither torch nor TensorFlow."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...system.errors import VocabularyError
from ..tokenizer import Ids, SpecialTokens

if TYPE_CHECKING:
    import pyarrow as pa


def without_eos(name: str) -> VocabularyError:
    return VocabularyError(
        f"The tokenizer of {name} has no end-of-sequence token. "
        "Set eos_token in its tokenizer_config.json."
    )


class HuggingFaceTokenizer:
    """Gives a tokenizer from `transformers` the methods and attributes of `Tokenizer`.

    Args:
        tokenizer: Such as `AutoTokenizer.from_pretrained` returns. If it has no padding token,
            `pad_id` is its EOS.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.wrapped = tokenizer
        self.vocab_size = len(tokenizer)
        self.unk_id: int | None = tokenizer.unk_token_id
        # Decoder-only tokenizers often lack one. Any id will do, since padding is masked.
        known = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        self.pad_id: int = next(id_ for id_ in known if id_ is not None)

    @cached_property
    def eos_id(self) -> int:
        if self.wrapped.eos_token_id is None:
            raise without_eos(self.wrapped.name_or_path)
        return int(self.wrapped.eos_token_id)

    @cached_property
    def special(self) -> SpecialTokens:
        eos = self.eos_id
        before, after = self._around(text="a")
        before_target, _ = self._around(text_target="a")
        return SpecialTokens(before, tuple(id_ for id_ in after if id_ != eos), before_target)

    @cached_property
    def fingerprint(self) -> str:
        tokenizer = self.wrapped
        if tokenizer.is_fast:
            rules = json.loads(tokenizer.backend_tokenizer.to_str())
            # These hold the options of the last call, and are not part of the tokenizer.
            rules |= {"padding": None, "truncation": None}
        else:
            rules = [type(tokenizer).__name__, tokenizer.get_vocab()]
        content = [rules, self.pad_id, tokenizer.eos_token_id, tokenizer.split_special_tokens]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def encode(self, text: str) -> list[int]:
        return self._encode([text])[0]

    def encode_literally(self, text: str) -> list[int]:
        return self._encode([text], split_special_tokens=True)[0]

    def encode_batch(self, texts: "pa.StringArray", *, eos: bool = False) -> "pa.ListArray":
        import pyarrow as pa

        end = [self.eos_id] if eos else []
        encoded = self._encode(texts.to_pylist()) if len(texts) else []
        return pa.array([ids + end for ids in encoded], pa.list_(pa.int32()))

    def decode(self, ids: Iterable[int], *, skip_special: bool = True) -> str:
        options = {"skip_special_tokens": skip_special, "clean_up_tokenization_spaces": False}
        return str(self.wrapped.decode(list(map(int, ids)), **options))

    def _encode(self, texts: list[str], **options: bool) -> list[list[int]]:
        # Not verbose: it would warn of long texts, which are cut later.
        encoded = self.wrapped(texts, add_special_tokens=False, verbose=False, **options)
        return list(encoded["input_ids"])

    def _around(self, **text: str) -> tuple[Ids, Ids]:
        encoded = self.wrapped(**text, return_special_tokens_mask=True)
        ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
        return tuple(ids[: added.index(0)]), tuple(ids[len(ids) - added[::-1].index(0) :])
