"""The prompt format `completion`: BOS if there is one, the input, a separator, the target, EOS."""

from collections.abc import Sequence

import numpy as np

from ..prompts.conversation import ANSWER_SEPARATOR, Conversation
from ..vocabulary.pretrained import Pretrained
from .encoded import Encoded


class CompletionEncoder:
    recipe = "completion"
    header_length = 0

    def __init__(self, model: Pretrained) -> None:
        self.tokenizer = model.tokenizer
        self.end_ids: tuple[int, ...] = (self.tokenizer.eos_id,)

    def encode(self, conversations: Sequence[Conversation]) -> list[Encoded]:
        return list(map(self._encode, conversations))

    def _encode(self, conversation: Conversation) -> Encoded:
        encode = self.tokenizer.encode_literally
        inputs, answer = conversation.plain_input(), conversation.plain_answer()
        if conversation.demonstrations is None:
            answer = f" {answer}"
        else:
            inputs += ANSWER_SEPARATOR
        context, joined = encode(inputs), encode(inputs + answer)
        own = joined[len(context) :] if joined[: len(context)] == context else encode(answer)
        ids = [*self.tokenizer.special.before_input, *context, *own, *self.end_ids]
        return Encoded(np.array(ids, np.int32), [(len(ids) - len(own) - 1, len(ids))])
