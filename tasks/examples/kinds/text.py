"""Plain text for a decoder-only model: no prompt format, and the loss on every token."""

import functools
from dataclasses import dataclass

import numpy as np

from ...prompts.conversation import Conversation
from ...vocabulary.huggingface.pretrained import Pretrained
from ..chat.completion import CompletionEncoder
from ..chat.encoder import ConversationEncoder, Encoded
from ..chat.sequence import Sequence
from .causal import CausalFormat


class _TextEncoder(CompletionEncoder):
    def __init__(self, model: Pretrained) -> None:
        super().__init__(model)
        # Without BOS, the first token is predicted from EOS, as between texts in pretraining.
        self._before, self._after = self._before or self._after, ()

    def sequence(self, conversation: Conversation, part: int = -1) -> tuple[Sequence, int]:
        text = "".join(turn["content"] for turn in conversation.turns)
        # Only a text's last piece ends without white space, and the model must stop only there.
        end = "" if text[-1].isspace() else self._eos
        return Sequence(["", self.markers.hide(text.rstrip(" ")) + end]), 1

    def encode(self, conversation: Conversation) -> Encoded:
        """For scoring, where the model continues the prefix."""
        prefix, whole = super().encode(conversation.with_answer(" ")), super().encode(conversation)
        return Encoded(np.concatenate(prefix), whole.answer[len(prefix.answer) :])


_encoder = functools.lru_cache(maxsize=16)(_TextEncoder)


@dataclass(frozen=True)
class TextFormat(CausalFormat):
    @property
    def encoder(self) -> ConversationEncoder:
        return _encoder(self.pretrained)
