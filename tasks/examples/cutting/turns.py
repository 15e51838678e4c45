"""The steps by which a conversation is shortened. Each takes from one of its parts."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import IntFlag
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ...prompts.conversation import Conversation, Turn

# A turn's header and ending count as this many characters. It only guides the search.
_TURN_WEIGHT = 20


class Truncation(IntFlag):
    """What an example lost. Parts are removed in this order."""

    DEMONSTRATIONS = 1
    TURNS = 2
    INPUT = 4
    ALL = 8


class Step(NamedTuple):
    lost: Truncation
    # Roughly how many characters of the part each amount keeps. The last amount keeps all.
    sizes: Sequence[int]
    # The conversation with an amount of the part, from 0.
    keep: Callable[[int], Conversation]


def demonstrations(whole: Conversation) -> Step:
    shown = whole.demonstrations or []
    sizes = _sums(len(inputs) + len(target) + 2 * _TURN_WEIGHT for inputs, target in shown)

    def keep(count: int) -> Conversation:
        return replace(whole, demonstrations=shown[:count])

    return Step(Truncation.DEMONSTRATIONS, sizes, keep)


def earlier_exchanges(whole: Conversation) -> Step:
    """An exchange starts with a question, so no tool result loses its call."""
    first, asked = _system_turns(whole), _last_question(whole)
    return _runs(whole, first, asked, "user")


def earlier_calls(whole: Conversation) -> Step:
    """The tool calls after the last question with their results, except for the last."""
    first = _last_question(whole) + 1
    return _runs(whole, first, max([first, *_numbers(whole, "assistant")]), "assistant")


def last_call(whole: Conversation) -> Step:
    return _runs(whole, _last_question(whole) + 1, len(whole.turns) - 1, "assistant")


def tool_results(whole: Conversation) -> Step:
    return _texts(whole, _numbers(whole, "tool"))


def question(whole: Conversation) -> Step:
    return _texts(whole, _numbers(whole, "user"))


def preamble_and_question(whole: Conversation) -> Step:
    """The system turn and the tools must not crowd out the question, so all are cut together."""
    system, tools = _system_turns(whole), whole.tools or []
    texts = _texts(whole, [*range(system), *_numbers(whole, "user")])
    tool_ends = _sums(map(_weight, tools))

    def keep(amount: int) -> Conversation:
        turns = texts.keep(amount).turns[0 if amount else system :]
        count = bisect_right(tool_ends, amount) - 1
        return replace(whole, turns=turns, tools=tools[:count] or None)

    return Step(Truncation.INPUT, range(max(texts.sizes[-1], tool_ends[-1], system) + 1), keep)


STEPS = (
    demonstrations,
    earlier_exchanges,
    earlier_calls,
    tool_results,
    last_call,
    question,
    preamble_and_question,
)


def _system_turns(whole: Conversation) -> int:
    return int(whole.turns[0]["role"] == "system")


def _numbers(whole: Conversation, role: str) -> list[int]:
    return [number for number, turn in enumerate(whole.turns[:-1]) if turn["role"] == role]


def _last_question(whole: Conversation) -> int:
    """The answer's number, if no turn is the user's."""
    return max(_numbers(whole, "user"), default=len(whole.turns) - 1)


def _runs(whole: Conversation, start: int, stop: int, role: str) -> Step:
    """Drops turns between `start` and `stop`, the earliest first, up to a turn of `role`."""
    turns = whole.turns
    firsts = [n for n in range(start, stop) if n == start or turns[n]["role"] == role]
    kept_from = [stop, *reversed(firsts)]
    sizes = _sums(sum(map(_turn_weight, turns[a:b])) for b, a in pairwise(kept_from))

    def keep(runs: int) -> Conversation:
        return replace(whole, turns=[*turns[:start], *turns[kept_from[runs] :]])

    return Step(Truncation.TURNS, sizes, keep)


def _texts(whole: Conversation, numbers: list[int]) -> Step:
    """Shortens these turns, down to one character. The longest is cut first.

    A conversation's turn loses its middle, since the question may be at either end.
    """

    def shorter(text: str, size: int) -> str:
        end = 0 if whole.fields or len(text) <= size else (size - 1) // 2
        return f"{text[: size - end - 1]} {text[-end:]}" if end else text[:size]

    def keep(amount: int) -> Conversation:
        turns = list(whole.turns)
        for number in numbers:
            turns[number] = turns[number] | {
                "content": shorter(turns[number]["content"], 1 + amount)
            }
        return replace(whole, turns=turns)

    longest = max([1, *(len(whole.turns[number]["content"]) for number in numbers)])
    return Step(Truncation.INPUT, range(longest), keep)


def _sums(weights: Iterable[int]) -> list[int]:
    return list(accumulate(weights, initial=0))


def _turn_weight(turn: Turn) -> int:
    return len(turn["content"]) + _weight(turn.get("tool_calls") or "") + _TURN_WEIGHT


def _weight(value: Any) -> int:
    return len(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
