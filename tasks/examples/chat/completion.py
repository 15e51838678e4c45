"""The prompt format `completion`: BOS if there is one, the input, a separator, the target, EOS."""

from contextlib import suppress

import numpy as np

from ...prompts.conversation import Conversation
from ...system.errors import TemplateError
from ...vocabulary.huggingface.pretrained import Pretrained
from .answer_spans import AnswerFinder
from .encoder import ConversationEncoder, Encoded
from .markers import Markers


class CompletionEncoder(ConversationEncoder):
    def __init__(self, model: Pretrained) -> None:
        self.tokenizer = model.tokenizer
        self.end_ids = (self.tokenizer.eos_id,)
        self._start = np.array(self.tokenizer.special.before_input, np.int32)
        self._end = np.array(self.end_ids, np.int32)
        frame_text = ""
        if model.chat_template:
            with suppress(TemplateError):  # This format is the fallback for a broken template.
                frame_text = AnswerFinder(model.template, model.added_tokens).frame_text
        self._markers = Markers(model, frame_text)
        self.recipe = ["completion", model.chat_template]

    def encode(self, conversation: Conversation) -> Encoded:
        inputs, answer = conversation.plain_pair()
        spelled = len(self._markers.pattern.findall(inputs + answer))

        def encode(text: str) -> np.ndarray:
            if spelled:
                return self.tokenizer.locate_among([text], self._markers.tokens)[0]
            return self.tokenizer.locate(text)[0]

        context, joined = encode(inputs), encode(inputs + answer)
        is_prefix = joined[: len(context)].tobytes() == context.tobytes()
        own = joined[len(context) :] if is_prefix else encode(answer)
        ids = np.concatenate([self._start, context, own, self._end])
        return Encoded(ids, [(len(ids) - len(own) - 1, len(ids))], spelled)
