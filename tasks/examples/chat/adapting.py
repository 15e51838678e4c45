"""Adapts a conversation to a chat template that would fail on it, or leave part of it out.

Short probe conversations show what a template needs. One that it can render is never changed.
"""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, pairwise

from ...prompts.conversation import Turn, is_trained
from ...system.errors import TemplateError
from ...vocabulary.huggingface.chat_template import Chat, Render, to_json
from .rule import THINK, Rule, probe
from .sequence import Note, Sequence

Turns = list[Turn]
Change = Callable[[Turns], Turns]
# What templates call the switch for reasoning.
_THINKING_SWITCHES = ("enable_thinking", "thinking")


def _joined(first: Turn, second: Turn) -> Turn:
    both = first | second
    for key in ("content", "reasoning_content"):
        if key in both:
            both[key] = "\n\n".join(filter(None, [first.get(key), second.get(key)]))
    if "tool_calls" in first and "tool_calls" in second:
        both["tool_calls"] = first["tool_calls"] + second["tool_calls"]
    return both


def _join_turns(role: str, turns: Turns) -> Turns:
    joined: Turns = []
    for turn in turns:
        if not joined or not joined[-1]["role"] == turn["role"] == role:
            joined.append(turn)
        elif is_trained(turn) == is_trained(joined[-1]):
            joined.append(_joined(joined.pop(), turn))
        else:  # A turn has a loss on all of its text, or on none.
            joined += [{"role": "user", "content": ""}, turn]
    return joined


def _system_into_question(first: int, turns: Turns) -> Turns:
    """Moves the system turns from number `first` on."""
    moved: Turns = []
    for number, turn in enumerate(turns):
        was_system = number > first and turns[number - 1]["role"] == "system"
        own = turn | {"role": "user"} if number >= first and turn["role"] == "system" else turn
        moved.append(_joined(moved.pop(), own) if was_system and own["role"] == "user" else own)
    return moved


def _add_question(turns: Turns) -> Turns:
    """The system text serves as the question, if there is any."""
    if turns[0]["role"] == "assistant":
        return [{"role": "user", "content": ""}, turns[0] | {"weight": 0}, *turns[1:]]
    if [turn["role"] for turn in turns[:2]] == ["system", "assistant"]:
        return [turns[0] | {"role": "user"}, *turns[1:]]
    return turns


def _results_as_questions(turns: Turns) -> Turns:
    changed, was_called = [], False
    for turn in turns:
        is_stray = turn["role"] == "tool" and not was_called
        changed.append({"role": "user", "content": turn["content"]} if is_stray else turn)
        was_called = was_called if turn["role"] == "tool" else "tool_calls" in turn
    return changed


def _each_call(change: Callable[[Turn], Iterator[Turn]]) -> Change:
    """Makes a change to every turn that has tool calls."""
    return lambda turns: [new for t in turns for new in (change(t) if "tool_calls" in t else [t])]


@_each_call
def _arguments_as_text(turn: Turn) -> Iterator[Turn]:
    calls = [
        call
        | {"function": call["function"] | {"arguments": to_json(call["function"]["arguments"])}}
        for call in turn["tool_calls"]
    ]
    yield turn | {"tool_calls": calls}


@_each_call
def _null_for_no_text(turn: Turn) -> Iterator[Turn]:
    yield turn | {"content": turn["content"] or None}


@_each_call
def _text_in_own_turn(turn: Turn) -> Iterator[Turn]:
    if turn["content"]:
        yield {key: value for key, value in turn.items() if key != "tool_calls"}
    yield _without_text(turn) if turn["content"] else turn


@_each_call
def _text_into_reasoning(turn: Turn) -> Iterator[Turn]:
    if turn["content"] and "reasoning_content" in turn:
        yield _joined(turn | {"content": ""}, {"reasoning_content": turn["content"]})
    else:
        yield turn


def _without_text(turn: Turn) -> Turn:
    kept = {k: v for k, v in turn.items() if k not in ("reasoning_content", "thinking")}
    return kept | {"content": ""}


def _calls_in_sequence(turns: Turns) -> Turns:
    """Each call is followed by the result with its id, or else by the next one."""
    changed, left = [], turns[::-1]
    while left:
        calls, results = (turn := left.pop()).get("tool_calls", ()), []
        if len(calls) < 2:
            changed.append(turn)
            continue
        while left and left[-1]["role"] == "tool":
            results.append(left.pop())
        order = {call.get("id"): place for place, call in enumerate(calls) if "id" in call}
        results.sort(key=lambda result: order.get(result.get("tool_call_id"), len(calls)))
        for place, call in enumerate(calls):
            changed.append((_without_text(turn) if place else turn) | {"tool_calls": [call]})
            changed += results[place : place + 1 if place + 1 < len(calls) else None]
    return changed


def _rename_calls(turns: Turns) -> Turns:
    """Mistral's ids have nine letters or digits."""
    changed, waiting, made = [], dict[object, str](), 0
    for turn in map(dict, turns):
        if calls := turn.get("tool_calls"):
            ids = [f"call{(made := made + 1):05}" for _ in calls]
            turn["tool_calls"] = [call | {"id": new} for call, new in zip(calls, ids, strict=True)]
            waiting = {call.get("id", new): new for call, new in zip(calls, ids, strict=True)}
        elif turn["role"] == "tool" and waiting:
            own = turn.get("tool_call_id")
            turn["tool_call_id"] = waiting.pop(own if own in waiting else next(iter(waiting)))
        changed.append(turn)
    return changed


def _tools_as_text(chat: Chat) -> Chat:
    """For a template that knows no tools. The tags are those of Hermes and Qwen."""
    turns: Turns = []
    for earlier, turn in pairwise([{"role": ""}, *chat.turns]):
        calls = (to_json(call["function"]) for call in turn.get("tool_calls", ()))
        texts = [turn["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
        own = {k: v for k, v in turn.items() if k != "tool_calls"}
        own["content"] = "\n".join(filter(None, texts))
        if turn["role"] == "tool":
            own = {"role": "user", "content": f"<tool_response>\n{texts[0]}\n</tool_response>"}
        turns.append(
            _joined(turns.pop(), own) if earlier["role"] == turn["role"] == "tool" else own
        )
    if chat.tools:
        listed = "\n".join(["<tools>", *map(to_json, chat.tools), "</tools>"])
        system = turns.pop(0) if turns[0]["role"] == "system" else {}
        turns.insert(0, _joined(system, {"role": "system", "content": listed}))
    return Chat(turns, None, chat.kwargs)


def _move_reasoning(turns: Turns) -> Turns:
    changed = []
    for turn in turns:
        reasoning, closed, text = turn["content"].rpartition(THINK[1])
        moved = {"reasoning_content": reasoning.replace(THINK[0], "", 1).strip()}
        is_inline = closed and turn["role"] == "assistant" and "reasoning_content" not in turn
        changed.append(turn | moved | {"content": text.lstrip()} if is_inline else turn)
    return changed


_late_system = functools.partial(_system_into_question, 1)
_any_system = functools.partial(_system_into_question, 0)
_join_questions = functools.partial(_join_turns, "user")
_join_answers = functools.partial(_join_turns, "assistant")
# In the order in which they are made, with what each is counted as.
_CHANGES: dict[Change, int] = {
    _move_reasoning: Note.MOVED_REASONING,
    _any_system: Note.MOVED_SYSTEM,
    _late_system: Note.MOVED_SYSTEM,
    _add_question: Note.ADDED_QUESTION,
    _results_as_questions: Note.RESULTS_AS_QUESTIONS,
    _join_questions: Note.JOINED_TURNS,
    _join_answers: Note.JOINED_TURNS,
    _text_into_reasoning: Note.TEXT_BEFORE_CALL,
    _text_in_own_turn: Note.TEXT_BEFORE_CALL,
    _calls_in_sequence: Note.CALLS_IN_SEQUENCE,
    _rename_calls: Note.RENAMED_CALLS,
    _arguments_as_text: Note.ARGUMENTS_AS_TEXT,
    _null_for_no_text: 0,
}
_CALL = ("user", "call", "tool", "assistant")
# The turns of each probe, and the changes that may make a template take it.
_PROBES: dict[tuple[str, ...], tuple[Change, ...]] = {
    ("system", "user", "assistant"): (_any_system,),
    ("user", "user", "assistant"): (_join_questions,),
    ("user", "assistant", "assistant", "user", "assistant"): (_join_answers,),
    ("system", "user", "assistant", "system", "user", "assistant"): (_late_system,),
    ("system", "assistant", "user", "assistant"): (_add_question,),
    ("assistant", "user", "assistant"): (_add_question,),
    ("user", "tool", "assistant"): (_results_as_questions,),
    _CALL: (_arguments_as_text, _null_for_no_text, _rename_calls),
    ("user", "call call", "tool", "tool", "assistant"): (_calls_in_sequence,),
    ("user", "text call", "tool", "assistant"): (_text_in_own_turn,),
    ("user", "reasoning text call", "tool", "assistant"): (_text_into_reasoning,),
}
_PROBE_TEXT = re.compile(r"Zq\d+(?:text|call\d)")


class AdaptedRule:
    """The rule, for any conversation that the template can be made to render."""

    def __init__(self, rule: Rule) -> None:
        self._rule, self._needed, self._takes_calls = rule, set[Change](), True
        self._lists_tools = False
        with suppress(TemplateError):
            asked = probe("user")._replace(tools=probe(*_CALL).tools)
            self._lists_tools = "Zq_tool" in rule.template.render(asked, prompt=True)
        for kinds, changes in _PROBES.items():
            choices = (set(c) for n in range(len(changes) + 1) for c in combinations(changes, n))
            found = next((each for each in choices if self._takes(probe(*kinds), each)), None)
            self._takes_calls &= found is not None or kinds != _CALL
            self._needed |= found or set()

        bare = probe(*_CALL)
        bare = bare._replace(tools=[tool["function"] for tool in bare.tools or ()])
        # Whether a tool must be in OpenAI's form, and not a bare function.
        self.needs_wrapped_tools = self._takes_calls and not self._takes(bare, set())

        def opening(**kwargs: bool) -> str:
            return rule.opening(rule.template.render(probe("user", **kwargs), prompt=True))

        closes = rule.tags[1]
        switches = _THINKING_SWITCHES if closes in opening() else ()
        # What lets a model reason whose template closes the block unless it is told otherwise.
        self._switch = next(({s: True} for s in switches if closes not in opening(**{s: True})), {})
        [apart], [inline] = (
            rule.sequences(probe("user", kind, **self._switch))
            for kind in ("reasoning text", "inline")
        )
        # The text before and after a model's reasoning, or None if its template knows of none.
        knows_tags = closes in rule.template.sources["default"] or opening()
        self.reasoning = rule.tags if knows_tags else None
        if not apart.notes:
            before, _, after = apart.pieces[-1].partition("Zq1reasoning")
            if closes not in after:
                self.reasoning = before.strip(), after.partition("Zq1text")[0].strip()
            if "".join(apart.pieces[-1].split()) != "".join(inline.pieces[-1].split()):
                self._needed.add(_move_reasoning)

    def sequences(self, chat: Chat, render: Render | None = None) -> list[Sequence]:
        notes = 0
        if not self._takes_calls and (chat.tools or any("tool_calls" in t for t in chat.turns)):
            chat, notes = _tools_as_text(chat), Note.TOOLS_AS_TEXT
        chat, notes = _changed(chat, self._needed, notes)
        if self._switch.keys() - chat.kwargs.keys() and any(map(_reasons, chat.turns)):
            chat, notes = chat._replace(kwargs=self._switch | chat.kwargs), notes | Note.THINKING_ON
        found = self._rule.sequences(chat, render)
        return [each._replace(notes=int(each.notes | notes)) for each in found]

    def _takes(self, chat: Chat, changes: set[Change]) -> bool:
        """Whether every text of a probe is written, after these further changes."""
        with suppress(TemplateError):
            changed, _ = _changed(chat, self._needed | changes)
            *earlier, last = self._rule.sequences(changed)
            text = "".join([*(each.pieces[-1] for each in earlier), *last.pieces])
            written, wanted = map(_PROBE_TEXT.findall, (text, to_json(chat.turns)))
            # Arguments that a template takes for text come out in Python's syntax.
            if chat.tools and "Zq_tool" not in text and self._lists_tools:
                return False
            return set(written) == set(wanted) and "{'key'" not in text
        return False


def _changed(chat: Chat, changes: set[Change], notes: int = 0) -> tuple[Chat, int]:
    turns = chat.turns
    for change in filter(changes.__contains__, _CHANGES):
        if (changed := change(turns)) != turns:
            turns, notes = changed, notes | _CHANGES[change]
    return chat._replace(turns=turns), notes


def _reasons(turn: Turn) -> bool:
    return is_trained(turn) and ("reasoning_content" in turn or THINK[1] in (turn["content"] or ""))
