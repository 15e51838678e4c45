"""The prompt format `completion`: plain text, with EOS after each answer."""

from contextlib import suppress
from dataclasses import replace

from ...prompts.conversation import Conversation, Turn, is_trained
from ...system.errors import TemplateError
from ...vocabulary.huggingface.pretrained import Pretrained
from .encoder import ConversationEncoder
from .markers import BREAK, Markers
from .rule import THINK, Rule
from .sequence import Sequence

# Stands for an earlier answer. Hiding the markers leaves no text that has it.
_ANSWER = 2 * BREAK


class CompletionEncoder(ConversationEncoder):
    def __init__(self, model: Pretrained) -> None:
        frame_text, tokenizer = "", model.tokenizer
        if model.chat_template:
            with suppress(TemplateError):  # This format is the fallback for a broken template.
                frame_text = Rule(model).frame_text
        super().__init__(tokenizer, Markers(model, frame_text))
        self.end_ids = self._after = (tokenizer.eos_id,)
        self._before, self._eos = tokenizer.special.before_input, model.template.named["eos_token"]
        self.recipe = ["completion", model.chat_template]

    def sequence(self, conversation: Conversation, part: int = -1) -> tuple[Sequence, int]:
        hide = self.markers.hide
        *earlier, last = map(_with_reasoning, conversation.turns)
        answers = [
            hide(Conversation([turn]).plain_answer()) for turn in earlier if is_trained(turn)
        ]
        if not answers:
            pair = replace(conversation, turns=[*earlier, last]).plain_pair()
            return Sequence(hide(pair)), 1
        turns = [
            {"role": t["role"], "content": _ANSWER} if is_trained(t) else hide(t) for t in earlier
        ]
        inputs, answer = replace(
            conversation,
            turns=[*turns, hide(last)],
            tools=hide(conversation.tools),
            demonstrations=hide(conversation.demonstrations),
        ).plain_pair()
        *gaps, end = inputs.split(_ANSWER)
        pieces = [
            piece
            for gap, text in zip(gaps, answers, strict=True)
            for piece in (gap.removesuffix(" "), f" {text}{self._eos}")
        ]
        return Sequence([*pieces, end, answer]), 1


def _with_reasoning(turn: Turn) -> Turn:
    if not (reasoning := turn.get("reasoning_content", "").strip()):
        return turn
    return turn | {"content": f"{THINK[0]}\n{reasoning}\n{THINK[1]}\n\n{turn['content']}"}
