"""Shortens a conversation to a token limit. The format's tokens stay, and the answer is cut last.

The parts are lined up from most to least important, and measured in characters. One search then
finds how many of those characters fit. It encodes only texts that are near the limit.
"""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntFlag
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ..errors import ModelError
from ..prompts.conversation import Conversation, Turn
from .encoded import ConversationEncoder, Encoded

# A turn's header and ending count as this many characters. It only guides the search.
_TURN_WEIGHT = 20
_ATTEMPTS_TO_FIT = 4
_LONG_WORD = 32


class Loss(IntFlag):
    """What an example lost. Parts are removed in this order."""

    DEMONSTRATIONS = 1
    TURNS = 2
    INPUT = 4
    ANSWER = 8


class Shortened(NamedTuple):
    conversation: Conversation
    encoded: Encoded
    lost: Loss


def shorten(
    encoder: ConversationEncoder,
    conversations: Sequence[Conversation],
    limit: int,
    sizes: Sequence[int] | None = None,
) -> list[Shortened]:
    """Shortens each conversation to at most `limit` tokens, and encodes it.

    If all are known to be too long, pass their token counts as `sizes` to avoid encoding them
    again.
    """
    if sizes is not None:
        return [_shorten(encoder, *each, limit) for each in zip(conversations, sizes, strict=True)]
    return [
        Shortened(each, encoded, Loss(0))
        if len(encoded.ids) <= limit
        else _shorten(encoder, each, len(encoded.ids), limit)
        for each, encoded in zip(conversations, encoder.encode(conversations), strict=True)
    ]


def check_frame(encoder: ConversationEncoder, limit: int) -> None:
    """Refuses a length that leaves no room for any text."""
    if (frame := len(encoder.encode([Conversation.of_pair("a", "a")])[0].ids)) > limit:
        raise _too_short(limit, frame)


def _too_short(limit: int, frame: int) -> ModelError:
    return ModelError(
        f"A length of {limit} tokens is too short: the prompt format's frame, with one token "
        f"of input and one of answer, takes {frame}. Raise the length."
    )


def _shorten(
    encoder: ConversationEncoder, conversation: Conversation, size: int, limit: int
) -> Shortened:
    def search(parts: _Parts) -> tuple[Shortened | None, int]:
        def attempt(amount: int) -> Shortened:
            shorter, lost = parts.keep(amount)
            return Shortened(shorter, encoder.encode([shorter])[0], lost)

        return _most_that_fits(attempt, parts, size, limit)

    parts = _Parts(conversation)
    best, amount = search(parts)
    if best is None:
        # The first character alone may be several tokens.
        parts = _Parts(conversation, least=0)
        best, amount = search(parts)
    if best is None:
        raise _too_short(limit, amount)
    if parts.cuts_preamble(amount):
        # A long system turn or tool list must not crowd out the question, so cut both together.
        return search(_Parts(conversation, parts.least, share=True))[0] or best
    if conversation.fit and Loss.INPUT in best.lost and Loss.ANSWER not in best.lost:
        return _fitted(encoder, best, conversation.fit, limit) or best
    return best


def _most_that_fits(
    attempt: Callable[[int], Shortened], parts: "_Parts", size: int, limit: int
) -> tuple[Shortened | None, int]:
    """The longest version that fits, and its amount. If none fits: None, and the fewest tokens."""
    low, high, high_size = 0, parts.total, size
    best = attempt(low)
    if (low_size := len(best.encoded.ids)) > limit:
        return None, low_size
    misses = 0
    while (following := parts.after(low)) < high and not (
        low_size == limit and following == low + 1 and low
    ):
        guess = low + int((high - low) * (limit + 0.5 - low_size) / (high_size - low_size))
        misses += 1
        if misses > 6 and misses % 2:  # The tokens are spread unevenly.
            guess = min((low + high) // 2, 2 * following + limit)
        amount = max(following, parts.round_down(min(guess, high - 1)))
        tried = attempt(amount)
        if len(tried.encoded.ids) <= limit:
            low, low_size, best = amount, len(tried.encoded.ids), tried
        else:
            high, high_size = amount, len(tried.encoded.ids)
    # The start of a word may take as many tokens as all of it, so the whole text may still fit.
    if (end := parts.end_of_stage(low)) - low <= _LONG_WORD and end < parts.total:
        tried = attempt(end)
        if len(tried.encoded.ids) <= limit:
            return tried, end
    return best, low


def _fitted(
    encoder: ConversationEncoder, cut: Shortened, fit: Callable[[int], str | None], limit: int
) -> Shortened | None:
    *before, question, answer = cut.conversation.turns
    room = len(encoder.tokenizer.encode(question["content"])) + limit - len(cut.encoded.ids)
    for _ in range(_ATTEMPTS_TO_FIT):
        if room < 1 or (text := fit(room)) is None:
            break
        turns = [*before, question | {"content": text}, answer]
        conversation = replace(cut.conversation, turns=turns)
        [encoded] = encoder.encode([conversation])
        if len(encoded.ids) <= limit:
            return Shortened(conversation, encoded, cut.lost)
        room -= len(encoded.ids) - limit
    return None


class _Parts:
    """A conversation that can be cut to any amount, in characters, from 0 to `total`.

    As the amount grows, parts are added in this order: the answer, its reasoning, the system turn
    and the tools (together the "preamble"), the last question, the last tool call and its results,
    earlier turns from the latest back, and demonstrations. With `share`, the preamble and the
    question grow together.
    """

    def __init__(self, conversation: Conversation, least: int = 1, share: bool = False) -> None:
        self._whole, self.least, self._share = conversation, least, share
        *turns, self._answer = conversation.turns
        own = int(bool(turns) and turns[0]["role"] == "system")
        self._system, turns = turns[:own], turns[own:]
        users = [number for number, turn in enumerate(turns) if turn["role"] == "user"]
        last = users[-1] if users else len(turns)
        self._question = turns[last : last + 1]
        # An exchange starts with a question and a step with a tool call, so no result loses its
        # call.
        self._exchanges = _runs(turns[:last], "user")
        self._steps = _runs(turns[last + 1 :], "assistant")
        self._results = [t for step in self._steps[-1:] for t in step if t["role"] == "tool"]

        preamble = max(_longest(self._system), _weight(conversation.tools or ""))
        question = _longest(self._question)
        steps = [_turns_weight(step) for step in reversed(self._steps)]
        call = steps[0] - sum(len(turn["content"]) for turn in self._results) if steps else 0
        calls = self._answer.get("tool_calls") or ()
        # A number is a text that can be cut anywhere. A list has parts that are kept or dropped
        # whole.
        self._stages: dict[str, int | list[int]] = {
            "answer": len(self._answer["content"]),
            "calls": sum(_weight(each["function"]) for each in calls),
            "reasoning": len(self._answer.get("reasoning_content") or ""),
            "preamble": max(preamble, question) if share else preamble,
            "question": 0 if share else question,
            "call": [call] if steps else [],
            "results": _longest(self._results),
            "steps": steps[1:],
            "exchanges": [_turns_weight(each) for each in reversed(self._exchanges)],
            "shown": [
                len(inputs) + len(target) + 2 * _TURN_WEIGHT
                for inputs, target in conversation.demonstrations or ()
            ],
        }
        self._starts, self._blocks, self.total = {}, list[tuple[int, int]](), 0
        for name, stage in self._stages.items():
            self._starts[name] = self.total
            if isinstance(stage, list):
                self._blocks += pairwise(accumulate(stage, initial=self.total))
            self.total += sum(stage) if isinstance(stage, list) else stage

    def round_down(self, amount: int) -> int:
        return self._block(amount)[0]

    def after(self, amount: int) -> int:
        """The next amount that keeps more."""
        return self._block(amount)[1]

    def end_of_stage(self, amount: int) -> int:
        return min((start for start in self._starts.values() if start > amount), default=self.total)

    def cuts_preamble(self, amount: int) -> bool:
        return self._starts["preamble"] <= amount < self._starts["question"]

    def keep(self, amount: int) -> tuple[Conversation, Loss]:
        kept = {}
        for name, stage in self._stages.items():
            left = max(0, amount - self._starts[name])
            is_list = isinstance(stage, list)
            kept[name] = bisect_right(list(accumulate(stage)), left) if is_list else left  # type: ignore[arg-type]

        def cut(turns: list[Turn], length: int) -> list[Turn]:
            length = max(length, self.least)
            return [turn | {"content": turn["content"][:length]} for turn in turns]

        [answer] = cut([self._answer], kept["answer"])
        if reasoning := answer.get("reasoning_content"):
            answer["reasoning_content"] = reasoning[: kept["reasoning"]]
        if (calls := answer.get("tool_calls")) and amount < self._starts["reasoning"]:
            answer["tool_calls"] = _first_calls(calls, kept["calls"])
        system = cut(self._system, kept["preamble"]) if kept["preamble"] else []
        question = cut(self._question, kept["preamble" if self._share else "question"])
        tools = self._whole.tools
        if tools and kept["preamble"] < _weight(tools):
            count = bisect_right(list(accumulate(map(_weight, tools))), kept["preamble"])
            tools = tools[:count] or None
        steps = self._steps[len(self._steps) - kept["call"] - kept["steps"] :]
        later = [turn for step in steps for turn in step]
        whole_later = list(later)
        if not kept["steps"]:
            later = [cut([t], kept["results"])[0] if t["role"] == "tool" else t for t in later]
        exchanges = self._exchanges[len(self._exchanges) - kept["exchanges"] :]
        shown = self._whole.demonstrations

        lost = Loss(0)
        if kept["shown"] < len(shown or ()):
            lost |= Loss.DEMONSTRATIONS
        if len(steps) + len(exchanges) < len(self._steps) + len(self._exchanges):
            lost |= Loss.TURNS
        inputs = (self._system, self._whole.tools, self._question, whole_later)
        if (system, tools, question, later) != inputs:
            lost |= Loss.INPUT
        if answer != self._answer:
            lost |= Loss.ANSWER
        turns = [*system, *(turn for each in exchanges for turn in each), *question, *later, answer]
        return Conversation(turns, tools, shown and shown[: kept["shown"]]), lost

    def _block(self, amount: int) -> tuple[int, int]:
        """The bounds of the indivisible part that `amount` falls in."""
        number = bisect_right(self._blocks, amount, key=lambda block: block[0]) - 1
        if number >= 0 and amount < self._blocks[number][1]:
            return self._blocks[number]
        return amount, amount + 1


def _runs(turns: list[Turn], role: str) -> list[list[Turn]]:
    starts = [number for number, turn in enumerate(turns) if turn["role"] == role or not number]
    return [turns[start:stop] for start, stop in pairwise([*starts, len(turns)])]


def _longest(turns: list[Turn]) -> int:
    return max((len(turn["content"]) for turn in turns), default=0)


def _turns_weight(turns: list[Turn]) -> int:
    return sum(len(t["content"]) + _weight(t.get("tool_calls") or "") + _TURN_WEIGHT for t in turns)


def _weight(value: Any) -> int:
    return len(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _first_calls(calls: list[Any], amount: int) -> list[Any]:
    """The tool calls that fit in `amount` characters. The first keeps at least its name."""
    kept: list[Any] = []
    for call in calls:
        function = call["function"]
        if (weight := _weight(function)) > amount:
            if amount > 0 or not kept:
                arguments = _start_of(function.get("arguments", {}), amount)
                kept.append(call | {"function": function | {"arguments": arguments}})
            break
        kept.append(call)
        amount -= weight
    return kept


def _start_of(value: Any, amount: int) -> Any:
    """Cuts a JSON value to about `amount` characters, keeping it valid."""
    if not isinstance(value, dict | list):
        return value[:amount] if isinstance(value, str) else value
    kept = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if amount <= 0:
            break
        kept[key] = _start_of(item, amount)
        amount -= _weight(item) + 1
    return kept if isinstance(value, dict) else list(kept.values())
