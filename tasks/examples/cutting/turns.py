"""A conversation's parts, lined up from most to least important and measured in characters."""

import json
from bisect import bisect_right
from enum import IntFlag
from itertools import accumulate, pairwise
from typing import Any

from ...prompts.conversation import Conversation, Turn

# A turn's header and ending count as this many characters. It only guides the search.
_TURN_WEIGHT = 20


class Truncation(IntFlag):
    """What an example lost. Parts are removed in this order."""

    DEMONSTRATIONS = 1
    TURNS = 2
    INPUT = 4
    ANSWER = 8


class Parts:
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

    def keep(self, amount: int) -> tuple[Conversation, Truncation]:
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

        lost = Truncation(0)
        if kept["shown"] < len(shown or ()):
            lost |= Truncation.DEMONSTRATIONS
        if len(steps) + len(exchanges) < len(self._steps) + len(self._exchanges):
            lost |= Truncation.TURNS
        inputs = (self._system, self._whole.tools, self._question, whole_later)
        if (system, tools, question, later) != inputs:
            lost |= Truncation.INPUT
        if answer != self._answer:
            lost |= Truncation.ANSWER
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
