"""Renders each start of a long conversation without its middle, which is already known as text.

The rule renders every answer's history, which would take time by the square of the turns.
"""

from itertools import takewhile
from operator import eq

from ...system.errors import TemplateError
from ...vocabulary.huggingface.chat_template import Chat, Render

# So many earlier answers are always rendered, and at most twice as many.
KEPT_ANSWERS = 3


class Abridged:
    """A `Render` for starts of one conversation, in their order. Compare its last texts with the
    template's own: what it gets wrong of any turn stays in all later ones.
    """

    def __init__(self, render: Render, chat: Chat) -> None:
        self._render = render
        self._answers = [n for n, t in enumerate(chat.turns) if n and t["role"] == "assistant"]
        # The number of answers that are left out, each with the turns up to the next.
        self._skipped = 0
        # How the text without them starts, and how the whole text starts in its place.
        self._short = self._long = ""

    def __call__(self, chat: Chat, *, prompt: bool = False) -> str:
        if len(chat.turns) <= self._answers[self._skipped]:
            return self._render(chat, prompt=prompt)
        if not (text := self._without_middle(chat, prompt)).startswith(self._short):
            raise TemplateError("The chat template rewrites turns that were left out.")
        text = self._long + text[len(self._short) :]
        later = self._answers[self._skipped + 2 * KEPT_ANSWERS :][:1]
        if prompt and later and later[0] <= len(chat.turns):
            self._skipped += KEPT_ANSWERS
            short = self._without_middle(chat, prompt)
            shared = sum(takewhile(bool, map(eq, reversed(short), reversed(text))))
            self._short, self._long = short[: len(short) - shared], text[: len(text) - shared]
        return text

    def _without_middle(self, chat: Chat, prompt: bool) -> str:
        turns = chat.turns[: self._answers[0]] + chat.turns[self._answers[self._skipped] :]
        return self._render(chat._replace(turns=turns), prompt=prompt)
