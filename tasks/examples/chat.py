"""The prompt format `chat`: a conversation through the model's chat template."""

from collections.abc import Sequence

import numpy as np

from ..prompts.conversation import Conversation
from ..vocabulary.pretrained import Pretrained
from .encoded import Encoded


class ChatEncoder:
    def __init__(self, model: Pretrained, system: str | None) -> None:
        self.tokenizer, self._system = model.tokenizer, system
        self.recipe = ["chat", model.chat_template, system]
        self.end_ids: tuple[int, ...] = (self.tokenizer.eos_id,)
        user = self.tokenizer.encode("x")[-1]
        context = self._encode(Conversation.of_pair("x", "y")).context.tolist()
        self.header_length = context[::-1].index(user)

    def encode(self, conversations: Sequence[Conversation]) -> list[Encoded]:
        return list(map(self._encode, conversations))

    def _encode(self, conversation: Conversation) -> Encoded:
        messages = conversation.messages(self._system)

        def ids(count: int, prompt: bool) -> list[int]:
            encoded = self.tokenizer.wrapped.apply_chat_template(
                messages[:count], tools=conversation.tools, add_generation_prompt=prompt
            )
            return list(encoded["input_ids"])

        whole, answers = ids(len(messages), False), []
        own = len(conversation.turns) - (conversation.turns[0]["role"] == "system")
        for number in range(len(messages) - own, len(messages)):
            if messages[number]["role"] == "assistant":
                start = len(ids(number, True))
                answers.append((start, whole.index(self.end_ids[0], start) + 1))
        return Encoded(np.array(whole, np.int32), answers)
