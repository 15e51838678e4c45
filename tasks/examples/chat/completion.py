"""The prompt format `completion`: BOS if there is one, the input, a separator, the target, EOS."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from ...errors import TemplateError
from ...prompts.conversation import Conversation
from ...vocabulary.huggingface.pretrained import Pretrained
from .answer_spans import AnswerFinder
from .encoded import Encoded
from .markers import Markers


class CompletionEncoder:
    header_length = 0

    def __init__(self, model: Pretrained) -> None:
        self.tokenizer = model.tokenizer
        self.end_ids: tuple[int, ...] = (self.tokenizer.eos_id,)
        self._start = np.array(self.tokenizer.special.before_input, np.int32)
        self._end = np.array(self.end_ids, np.int32)
        frame_text = ""
        if model.chat_template:
            with suppress(TemplateError):  # This format is the fallback for a broken template.
                frame_text = AnswerFinder(model.template, model.added_tokens).frame_text
        self._markers = Markers(model, frame_text)
        self.recipe = ["completion", model.chat_template]

    def encode(self, conversations: Sequence[Conversation]) -> list[Encoded]:
        return list(map(self._encode, conversations))

    def encode_apart(self, inputs: pa.StringArray, answers: list[str]) -> None:
        return None

    def isolates_answer(self, context: np.ndarray) -> bool:
        return False

    def _encode(self, conversation: Conversation) -> Encoded:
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
