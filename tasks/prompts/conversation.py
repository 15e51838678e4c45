"""An example as turns, which is how a chat template takes it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from .fields import Fields
from .prompt import PLAIN_SHOTS, ShotFormat

# A `role` and a text as `content`. An assistant's may have `reasoning_content` and `tool_calls`,
# and has `"weight": 0` if it is only context. No other turn has a `weight`.
Turn = dict[str, Any]
# An input and its target.
Pair = tuple[str, str]
_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def with_demonstrations(shown: Sequence[Pair], inputs: str, form: ShotFormat) -> str:
    """`inputs` comes last, written as one of them up to where its target would be."""
    before, between, after = form
    written = (f"{before}{asked}{between}{target}{after}" for asked, target in shown)
    return f"{''.join(written)}{before}{inputs}{between.rstrip()}"


def is_trained(turn: Turn) -> bool:
    return turn["role"] == "assistant" and "weight" not in turn


@dataclass(frozen=True)
class Conversation:
    # The last is the assistant's, and is the example's target. It is never only context.
    turns: Sequence[Turn]
    tools: list[Any] | None = None
    # They follow the system turn and carry no loss. None unless the task is few-shot.
    demonstrations: Sequence[Pair] | None = None
    # What the user's text was rendered from. None for a dataset of conversations.
    fields: Fields | None = field(default=None, compare=False)
    # The row's own `chat_template_kwargs`.
    template_kwargs: dict[str, Any] | None = None
    # The dataset's `system`. Like the experiment's, it counts only in `messages`.
    system: str | None = None
    # For a preference row, the worse answer. It would take the place of the first trained turn and
    # all that follow.
    rejected: list[Turn] | None = None
    shot_format: ShotFormat = PLAIN_SHOTS

    @classmethod
    def of_pair(cls, inputs: str, target: str, **more: Any) -> "Conversation":
        turns = [{"role": "user", "content": inputs}, {"role": "assistant", "content": target}]
        return cls(turns, **more)

    @classmethod
    def from_json(cls, text: str) -> "Conversation":
        turns, tools, shown, *others = msgspec.json.decode(text)
        return cls(turns, tools, shown and list(map(tuple, shown)), None, *others)

    def to_json(self) -> str:
        others = (self.template_kwargs, self.system, self.rejected, self.shot_format)
        return msgspec.json.encode([self.turns, self.tools, self.demonstrations, *others]).decode()

    def with_answer(self, text: str) -> "Conversation":
        return replace(self, turns=[*self.turns[:-1], {"role": "assistant", "content": text}])

    def with_input(self, text: str) -> "Conversation":
        """With `text` in the turn before the answer."""
        *earlier, asked, answer = self.turns
        return replace(self, turns=[*earlier, asked | {"content": text}, answer])

    def messages(self, system: str | None = None) -> list[Turn]:
        """All turns, demonstrations too. Its own system text wins over `system`."""
        own, system = int(self.turns[0]["role"] == "system"), self.system or system
        given = [{"role": "system", "content": system}] if system and not own else []
        shown = (Conversation.of_pair(*pair).turns for pair in self.demonstrations or ())
        return [*given, *self.turns[:own], *(t for pair in shown for t in pair), *self.turns[own:]]

    def plain_input(self) -> str:
        """All that comes before the answer, for a model without a chat template."""
        *earlier, _ = self.turns
        shown, form = self.demonstrations or (), self.shot_format
        if len(earlier) == 1 and not self.tools:
            return with_demonstrations(shown, earlier[0]["content"], form)
        lines = [f"Tools: {_json(self.tools)}"] if self.tools else []
        lines += [f"{turn['role'].capitalize()}: {_plain(turn)}" for turn in earlier]
        return with_demonstrations(shown, "\n".join([*lines, "Assistant:"]), form)

    def plain_answer(self) -> str:
        return _plain(self.turns[-1])

    def plain_pair(self) -> Pair:
        """The input and answer for the format `completion`.

        Adds a separator if the text has none.
        """
        inputs, answer = self.plain_input(), self.plain_answer()
        if self.demonstrations is not None:
            between = self.shot_format[1]
            inputs += between.removeprefix(between.rstrip())
        # A space belongs to the answer, since tokens start with one and seldom end with one.
        bare = inputs.rstrip(" ")
        answer = inputs[len(bare) :] + answer
        is_apart = self.demonstrations is not None or bare.endswith("\n") or answer[:1].isspace()
        return bare, answer if is_apart else f" {answer}"


def _plain(turn: Turn) -> str:
    if "tool_calls" not in turn:
        return str(turn["content"])
    calls = (_json(call["function"]) for call in turn["tool_calls"])
    return "\n".join(filter(None, [turn["content"], *calls]))
