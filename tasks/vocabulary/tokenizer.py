"""What promptmix needs of a tokenizer. `TextEncoder` and `HuggingFaceTokenizer` both have it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

Ids = tuple[int, ...]


@dataclass(frozen=True)
class SpecialTokens:
    """The ids other than EOS that a model expects around text. T5 has none."""

    before_input: Ids = ()
    # After EOS, if there is one.
    after_input: Ids = ()
    # After the decoder's start token. They are given to the model, and never scored.
    before_target: Ids = ()


class Tokenizer(Hashable, Protocol):
    @property
    def pad_id(self) -> int:
        """It may be `eos_id` too, so padding cannot be told by its id."""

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
        """Of all that decides the ids, and not of where the files lie."""

    def encode(self, text: str) -> list[int]:
        """The whole text's ids, with no special token added."""

    def encode_literally(self, text: str) -> list[int]:
        """As `encode`, but the name of a control token, such as `</s>`, is ordinary characters."""

    def encode_batch(self, texts: "pa.StringArray", *, eos: bool = False) -> "pa.ListArray":
        """What `encode` gives for each text, as int32."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text, without padding and EOS."""
