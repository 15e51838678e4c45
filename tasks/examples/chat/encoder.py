"""A conversation as the ids of a decoder-only model. Training and scoring both get them here."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation
from ...vocabulary.huggingface.model_tokenizer import ModelTokenizer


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


class ConversationEncoder(ABC):
    """A prompt format."""

    tokenizer: ModelTokenizer
    # All that decides the ids and the loss, apart from the tokenizer, as JSON values.
    recipe: object
    # The token that ends a final text answer. Empty for the few templates that write none.
    end_ids: tuple[int, ...]
    # The texts that open and close reasoning in what the model writes, if it reasons.
    reasoning: tuple[str, str] | None = None
    # The number of tokens between the user's text and the answer.
    header_length = 0

    @abstractmethod
    def encode(self, conversation: Conversation) -> Encoded:
        """Raises `TemplateError` if it cannot be sure which tokens should carry the loss."""

    def isolates_answer(self, context: np.ndarray) -> bool:
        """Whether an answer's ids are independent of this context, and so can be reused."""
        return False

    def encode_apart(
        self, inputs: list[str], answers: list[str]
    ) -> tuple[pa.ListArray, list[Encoded]] | None:
        """Tokenises inputs and answers separately. Returns None if that would change the ids.

        An input gives all the ids before an answer. An answer follows a stand-in for the input.
        """
        return None
