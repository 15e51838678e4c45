"""What evaluation needs of a tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .options import ModelError

Ids = tuple[int, ...]


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that a model expects around text. T5 needs only `eos`."""

    eos: int
    before_input: Ids = ()
    # Other than EOS, and after it if there is one.
    after_input: Ids = ()
    # After the decoder's start token. They are given to the model, and never scored.
    before_target: Ids = ()


class Tokenizer(Protocol):
    @property
    def special(self) -> SpecialTokens: ...

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Each text's ids, whole and with no special token added."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text, without special tokens."""


class HuggingFaceTokenizer:
    """A tokenizer from `transformers`, as a `Tokenizer`."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        eos = tokenizer.eos_token_id
        if eos is None:
            raise ModelError(
                f"The tokenizer of {tokenizer.name_or_path} has no end-of-sequence token. "
                "Set eos_token in its tokenizer_config.json."
            )
        before, after = _around_text(tokenizer(text="a", return_special_tokens_mask=True))
        before_target, _ = _around_text(tokenizer(text_target="a", return_special_tokens_mask=True))
        after = tuple(token for token in after if token != eos)
        self.special = SpecialTokens(eos, before, after, before_target)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        if not texts:
            return []
        # Not verbose: it would warn of long texts, which are cut later.
        encoded = self._tokenizer(list(texts), add_special_tokens=False, verbose=False)
        return [tuple(ids) for ids in encoded["input_ids"]]

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self._tokenizer.decode(
            list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text


def _around_text(encoded: Any) -> tuple[Ids, Ids]:
    ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
    return tuple(ids[: added.index(0)]), tuple(ids[len(ids) - added[::-1].index(0) :])
