"""A conversation as the ids of a decoder-only model. Training and scoring both get them here."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ...vocabulary import Tokenizer


class Encoded(NamedTuple):
    # An int32 array.
    ids: np.ndarray
    # The start and the end of each run that carries the loss: an answer and its end token.
    answers: Sequence[tuple[int, int]]
    # How many special tokens the data has as text. They are encoded as ordinary characters.
    spelled: int = 0

    @property
    def context(self) -> np.ndarray:
        """All that comes before the last answer."""
        return self.ids[: self.answers[-1][0]]

    @property
    def answer(self) -> np.ndarray:
        return self.ids[slice(*self.answers[-1])]


class EncodedPairs(NamedTuple):
    """Inputs and answers whose ids do not depend on each other."""

    # For each input, all the ids before an answer.
    contexts: pa.ListArray
    # Each answer, after a stand-in for the input.
    answers: list[Encoded]


class ConversationEncoder(Protocol):
    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def recipe(self) -> object:
        """All that decides the ids and the loss, apart from the tokenizer, as JSON values."""

    @property
    def end_ids(self) -> tuple[int, ...]:
        """The token that ends a final text answer. Empty for the few templates that write none."""

    @property
    def header_length(self) -> int:
        """The number of tokens between the user's text and the answer."""

    def isolates_answer(self, context: np.ndarray) -> bool:
        """Whether an answer's ids are independent of this context, and so can be reused."""

    def encode(self, conversations: Sequence[Conversation]) -> list[Encoded]:
        """Raises `TemplateError` if it cannot be sure which tokens should carry the loss."""

    def encode_apart(self, inputs: pa.StringArray, answers: list[str]) -> EncodedPairs | None:
        """A short cut to `encode` for any of `inputs` with any of `answers`, if it is exact."""
