"""The prompt format `chat`: a conversation through the model's chat template."""

import functools
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...prompts.conversation import Conversation, Turn
from ...system import log
from ...system.errors import TemplateError
from ...vocabulary.huggingface.byte_level import Span
from ...vocabulary.huggingface.model_tokenizer import any_of
from ...vocabulary.huggingface.pretrained import Pretrained
from .answer_spans import AnswerFinder
from .encoder import ConversationEncoder, Encoded
from .markers import MarkerEscaper, Markers

_SLOT = re.compile(r"Zqslot(\d+)z")
_MOST_TURNS_IN_A_FRAME = 64


class _Frame(NamedTuple):
    """What a chat template writes around text-only turns with a given sequence of roles."""

    # The text before each turn's content, and then the text after the last.
    gaps: list[str]
    # For each turn with a loss: its number, and the length of its ending in characters.
    answers: list[tuple[int, int]]
    # Whether the template is known to write exactly this around any stripped contents.
    is_proven: bool

    def fill(self, contents: list[str]) -> tuple[str, list[Span]]:
        parts = [""] * (2 * len(contents) + 1)
        parts[::2], parts[1::2] = self.gaps, contents
        spans, done, start = [], 0, 0
        for number, ending in self.answers:
            start += sum(map(len, parts[done : 2 * number + 1]))
            done = 2 * number + 1
            spans.append((start, start + len(contents[number]) + ending))
        return "".join(parts), spans


class ChatEncoder(ConversationEncoder):
    def __init__(self, model: Pretrained, system: str | None) -> None:
        self.tokenizer, self._template, self._system = model.tokenizer, model.template, system
        self.recipe = ["chat", self._template.recipe, system]
        self._finder = AnswerFinder(self._template, model.added_tokens)
        self._markers = Markers(model, self._finder.frame_text)
        self._frame = functools.lru_cache(maxsize=256)(self._learn_frame)
        self._name = model.name

        sample, added = Conversation.of_pair("Zqa", "Zqb"), model.added_tokens
        text = self._template.render(sample.messages(system))
        _, [(_, after_input)] = self.tokenizer.locate(text, [(0, text.rindex("Zqa") + 3)])
        self._sample = self.encode(sample)
        header = self._sample.context[after_input:]
        self.header_length = len(header)
        added_ids = {self.tokenizer.encode(token)[-1] for token in any_of(added).findall(text)}
        places = [place for place, id_ in enumerate(header.tolist()) if id_ in added_ids]
        # The header from its last added token on. Tokenisation never merges across that token.
        self._header_end = header[places[-1] :] if places else None
        ends_in_token = self._finder.ending.endswith(tuple(added))
        self.end_ids = (int(self._sample.answer[-1]),) if ends_in_token else ()

    def isolates_answer(self, context: np.ndarray) -> bool:
        end = self._header_end
        return end is not None and context[-len(end) :].tobytes() == end.tobytes()

    def encode_apart(
        self, inputs: list[str], answers: list[str]
    ) -> tuple[pa.ListArray, list[Encoded]] | None:
        *system, _, _ = turns = Conversation.of_pair("", "").messages(self._system)
        frame, end = self._frame(tuple(t["role"] for t in turns), len(system)), self._header_end
        given = [turn["content"] for turn in system]
        if not (frame and frame.is_proven and self._are_copied(given + inputs + answers)):
            return None
        *earlier, before, after, _ = frame.gaps
        before, after = "".join([*earlier, *given, before]), after.removesuffix(" ")
        sample = self._sample.context.tolist()
        if end is None or not inputs or self.tokenizer.encode(f"{before}Zqa{after}") != sample:
            return None
        encoded = [self.encode(Conversation.of_pair("Zqa", answer)) for answer in answers]
        if any(each.context.tobytes() != self._sample.context.tobytes() for each in encoded):
            return None
        contexts = self.tokenizer.encode_batch(pa.array([before + t + after for t in inputs]))
        places = contexts.offsets.to_numpy()[1:, None] + np.arange(-len(end), 0)
        return (contexts, encoded) if (contexts.values.to_numpy()[places] == end).all() else None

    def _are_copied(self, contents: list[str]) -> bool:
        """Whether a proven frame takes these as they are."""
        return _are_trimmed(contents) and not any(map(self._markers.pattern.search, contents))

    def encode(self, conversation: Conversation) -> Encoded:
        messages, tools = conversation.messages(self._system), conversation.tools
        has_system = conversation.turns[0]["role"] == "system"
        first = len(messages) - len(conversation.turns) + has_system
        contents = [turn["content"] for turn in messages]
        is_plain = tools is None and sum(map(len, messages)) == 2 * len(messages)
        spelled = self._markers.pattern.search
        escaper = None
        if any(map(spelled, contents if is_plain else _texts([messages, tools]))):
            escaper = MarkerEscaper(self._markers, [messages, tools])
            messages, tools = escaper.hide([messages, tools])
            contents = [turn["content"] for turn in messages]

        text, spans = self._render(messages, tools, first, contents if is_plain else None)
        # A space before an answer is part of its first token, or not, depending on the answer.
        spans = [(start - (text[start - 1 : start] == " "), end) for start, end in spans]

        ids, answers = (escaper or self.tokenizer).locate(text, spans)
        return Encoded(ids, answers, len(escaper.hidden) if escaper else 0)

    def _render(
        self, messages: list[Turn], tools: Any, first: int, plain: list[str] | None
    ) -> tuple[str, list[Span]]:
        """The text, and the spans of the answers from turn `first` on.

        `plain` has the turns' contents if they are text only, and then a cached frame may be used.
        """
        filled = None
        if plain and len(plain) <= _MOST_TURNS_IN_A_FRAME:
            frame = self._frame(tuple([turn["role"] for turn in messages]), first)
            filled = frame.fill(plain) if frame else None
            if filled and frame and frame.is_proven and _are_trimmed(plain):
                return filled
        text = self._template.render(messages, tools)
        if filled and filled[0] == text:
            return filled
        found = self._finder.find(messages, tools, first, text)
        if found.dropped_reasoning:
            self._warn_lost("the reasoning that answers have, so it is not trained on")
        if tools and not self._finder.writes_tools:
            self._warn_lost("the list of tools that conversations have, so the model never sees it")
        return text, found.spans

    def _warn_lost(self, lost: str) -> None:
        log.warn_once(f"the chat template of {self._name} leaves out {lost}.")

    def _learn_frame(self, roles: tuple[str, ...], first: int) -> _Frame | None:
        turns = [{"role": role, "content": f"Zqslot{n}z"} for n, role in enumerate(roles)]
        try:
            text = self._template.render(turns)
            spans = self._finder.find(turns, None, first, text).spans
        except TemplateError:
            return None  # Rendering the real conversation reports any error.
        slots = list(_SLOT.finditer(text))
        if [int(slot[1]) for slot in slots] != list(range(len(roles))):
            return None
        numbers = [n for n in range(first, len(roles)) if roles[n] == "assistant"]
        if [slots[number].start() for number in numbers] != [start for start, _ in spans]:
            return None
        answers = [(n, end - slots[n].end()) for n, (_, end) in zip(numbers, spans, strict=True)]
        return _Frame(_SLOT.split(text)[::2], answers, self._template.render_blindly(turns) == text)


def _are_trimmed(contents: list[str]) -> bool:
    return all(contents) and list(map(str.strip, contents)) == contents


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
