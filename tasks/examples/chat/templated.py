"""The prompt format `chat`: a conversation through the model's chat template."""

import functools
import json
from typing import Any

from ...prompts.conversation import Conversation
from ...system import log
from ...vocabulary import ModelSpec
from ...vocabulary.huggingface.chat_template import Chat
from ...vocabulary.huggingface.model_tokenizer import any_of
from ...vocabulary.huggingface.pretrained import Pretrained
from .adapting import AdaptedRule
from .encoder import ConversationEncoder
from .frames import Frames, Hollow
from .markers import Markers
from .rule import Rule, probe
from .sequence import LOST, Note, Sequence

_ANY_LOST = int(Note.LOST_REASONING | Note.LOST_TOOLS)


class ChatEncoder(ConversationEncoder):
    def __init__(self, model: Pretrained, spec: ModelSpec) -> None:
        self._template, self._system = model.template, spec.system
        self._kwargs = json.loads(spec.chat_template_kwargs)
        rule = Rule(model)
        super().__init__(model.tokenizer, Markers(model, rule.frame_text))
        self._rule, self._eos = AdaptedRule(rule), rule.stop
        self._frames, self.reasoning = Frames(self._rule, self._template), self._rule.reasoning

        encode, added = self.tokenizer.encode, any_of(filter(str.strip, model.added_tokens))
        stops = (stop for stop in rule.stops if stop.endswith(tuple(model.added_tokens)))
        self.end_ids = tuple(dict.fromkeys(encode(stop)[-1] for stop in stops))
        written = added.findall("".join([*self._template.sources.values(), *rule.stops]))
        self.template_ids = tuple(sorted({encode(token)[-1] for token in written}))
        prompt = self._template.render(probe("user", **self._kwargs), prompt=True)
        self.header_length = len(encode(prompt.rpartition("Zq0text")[2]))
        exchanges = probe("system", *("user", "assistant") * 3, **self._kwargs)
        self.recipe = ["chat", self._template.recipe, spec.system]
        if self._kwargs:
            self.recipe.append(self._kwargs)
        self._splits_plain = len(self._rule.sequences(exchanges)) > 1

    @functools.cache  # noqa: B019 (encoders are few, and are kept anyway)
    def trains_bare_texts(self, exchanges: int) -> bool:
        chat = probe(*("user", "assistant") * exchanges)
        *earlier, last = self._rule.sequences(chat)
        answers = enumerate(last.pieces[1::2])
        return (
            not earlier
            and all(text.lstrip(" ").startswith(f"Zq{2 * n + 1}text") for n, text in answers)
            and "".join([*last.pieces, last.ending]) == self._template.render(chat)
        )

    def keeps_plain_whole(self, template_kwargs: dict[str, Any] | None) -> bool:
        return not self._splits_plain and (not template_kwargs or template_kwargs == self._kwargs)

    @property
    def trims_turns(self) -> bool:
        return self._frames.trim is str.strip

    def copying_frame(self, plain: Conversation) -> tuple[Sequence, str] | None:
        """Its only sequence, if that holds for any other texts in which a pattern is not found."""
        kwargs = self._kwargs | self.markers.hide(plain.template_kwargs or {})
        hollow = Hollow(Chat(plain.messages(self._system), None, kwargs), self._frames.trim)
        text, refused = "\0".join(hollow.values), self._frames.refused(hollow)
        found = self._frames.fill(hollow, text, -1)
        if not refused or not found or found[1] > 1 or self.markers.are_in(f"{text}{kwargs}"):
            return None
        # Without their groups, Arrow sees that they start alike, and is seven times as fast.
        return found[0], "|".join(each[1:-1] for each in (self.markers.pattern, *refused))

    def sequence(self, conversation: Conversation, part: int = -1) -> tuple[Sequence, int]:
        turns, kwargs = conversation.turns, self._kwargs
        if self._system or conversation.system or conversation.demonstrations:
            turns = conversation.messages(self._system)
            if shown := 2 * len(conversation.demonstrations or ()):
                first = int(turns[0]["role"] == "system")
                turns[first : first + shown] = [
                    turn | {"weight": 0} if turn["role"] == "assistant" else turn
                    for turn in turns[first : first + shown]
                ]
        if conversation.template_kwargs:
            kwargs = kwargs | self.markers.hide(conversation.template_kwargs)
        if (tools := conversation.tools) and self._rule.needs_wrapped_tools:
            tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
        chat = Chat(turns, tools, kwargs)  # type: ignore[arg-type]
        hollow = Hollow(chat, self._frames.trim)
        text = "\0".join(hollow.values)
        if self.markers.are_in(text):
            chat = Chat(*self.markers.hide(chat[:2]), kwargs)  # type: ignore[call-arg]
            hollow = Hollow(chat, self._frames.trim)
            text = "\0".join(hollow.values)
        if not (found := self._frames.fill(hollow, text, part)):
            sequences = self._rule.sequences(chat)
            found = sequences[part], len(sequences)
        if found[0].notes & _ANY_LOST:
            for lost in (text for note, text in LOST.items() if found[0].notes & note):
                log.warn_once(f"the chat template of {self._template.owner} leaves out {lost}.")
        return found
