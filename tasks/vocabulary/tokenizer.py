"""What promptmix needs of a tokenizer. `TextEncoder` and `HuggingFaceTokenizer` both have it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

Ids = tuple[int, ...]
IGNORED_LABEL = -100
"""What PyTorch pads labels with."""


@dataclass(frozen=True)
class SpecialTokens:
    """The ids other than EOS that a model expects around text. T5 has none."""

    before_input: Ids = ()
    # After EOS, if there is one.
    after_input: Ids = ()
    # After the decoder's start token. They are given to the model, and never scored.
    before_target: Ids = ()


class Tokenizer(Hashable, Protocol):
    """The interface that SentencePiece vocabularies and models' tokenizers share."""

    @property
    def pad_id(self) -> int:
        """It may equal `eos_id`, so the id alone does not identify padding."""

    @property
    def eos_id(self) -> int: ...

    @property
    def unk_id(self) -> int | None: ...

    @property
    def vocab_size(self) -> int: ...

    @property
    def special(self) -> SpecialTokens: ...

    @property
    def fingerprint(self) -> str:
        """A digest of everything that decides the ids. Moving the files does not change it."""

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special token added.

        Args:
            text: It is never truncated.
        """

    def encode_literally(self, text: str) -> list[int]:
        """Like `encode`, but never gives a special token.

        Args:
            text: A special token in it, such as `</s>`, is encoded as ordinary characters.
        """

    def encode_batch(self, texts: "pa.StringArray", *, eos: bool = False) -> "pa.ListArray":
        """What `encode` gives for each text, as lists of int32.

        Args:
            texts: An Arrow array of strings, without nulls.
            eos: Whether to end each list with EOS.
        """

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids.

        Args:
            ids: Padding and EOS among them give no text.
        """
