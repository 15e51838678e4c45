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
    ANSWER = 8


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


def reasoning(whole: Conversation) -> Step:
    text = whole.turns[-1].get("reasoning_content") or ""
    return _of_answer(whole, "reasoning_content", len(text), lambda amount: text[:amount])


def answer_calls(whole: Conversation) -> Step:
    calls = whole.turns[-1].get("tool_calls") or []
    total = sum(_weight(each["function"]) for each in calls)
    return _of_answer(whole, "tool_calls", total, lambda amount: _first_calls(calls, amount))


def answer(whole: Conversation) -> Step:
    return _texts(whole, [len(whole.turns) - 1])._replace(lost=Truncation.ANSWER)


def first_characters(whole: Conversation) -> Step:
    """The last resort, since one character may be several tokens. The answer's goes last."""
    *earlier, last = whole.turns
    empty = [turn | {"content": ""} for turn in earlier]
    versions = [[*empty, last | {"content": ""}], [*empty, last]]
    lost = Truncation.INPUT | Truncation.ANSWER
    return Step(lost, range(3), lambda amount: replace(whole, turns=versions[amount]))


STEPS = (
    demonstrations,
    earlier_exchanges,
    earlier_calls,
    tool_results,
    last_call,
    question,
    preamble_and_question,
    reasoning,
    answer_calls,
    answer,
    first_characters,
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
    """Cuts the ends off these turns, down to one character. The longest is cut first."""

    def keep(amount: int) -> Conversation:
        turns = list(whole.turns)
        for number in numbers:
            turns[number] = turns[number] | {"content": turns[number]["content"][: 1 + amount]}
        return replace(whole, turns=turns)

    longest = max([1, *(len(whole.turns[number]["content"]) for number in numbers)])
    return Step(Truncation.INPUT, range(longest), keep)


def _of_answer(whole: Conversation, key: str, total: int, cut: Callable[[int], Any]) -> Step:
    def keep(amount: int) -> Conversation:
        return replace(whole, turns=[*whole.turns[:-1], whole.turns[-1] | {key: cut(amount)}])

    return Step(Truncation.ANSWER, range(total + 1), keep)


def _sums(weights: Iterable[int]) -> list[int]:
    return list(accumulate(weights, initial=0))


def _turn_weight(turn: Turn) -> int:
    return len(turn["content"]) + _weight(turn.get("tool_calls") or "") + _TURN_WEIGHT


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
