"""A row's columns as a conversation. `data/spellings.toml` has their names."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

from ..conversation import Conversation, Turn, is_trained
from .tools import read_tools, split_tools, untagged
from .turns import (
    SPELLINGS,
    MalformedError,
    as_json,
    decoded,
    first_of,
    holds_turns,
    read_calls,
    read_turns,
    text_of,
)

Row = Mapping[str, Any]
COLUMNS: dict[str, list[str]] = SPELLINGS["columns"]
LAYOUTS = {name: tuple(map(tuple, each)) for name, each in SPELLINGS["layouts"].items()}
# A column of turns, or a prompt's column with its answer's.
TURN_LAYOUTS: tuple[tuple[str, ...], ...] = (
    *zip(COLUMNS["turns"]),
    *LAYOUTS["pairs"],
    *product(COLUMNS["prompt"], COLUMNS["answer"]),
)
_KWARGS = "chat_template_kwargs"
# What a row may add to its prompt.
PROMPT_PARTS = (*COLUMNS["system"], *COLUMNS["history"], *COLUMNS["tools"], _KWARGS)
OTHER_COLUMNS = (*PROMPT_PARTS, *COLUMNS["context"], *COLUMNS["holds_tools"], *COLUMNS["media"])
RECIPES = 'For trees and transcripts, see "Other forms" in docs/reference/conversations.md.'

# Why a row is dropped.
MALFORMED = {
    "no_input": "The row's input is missing or empty.",
    "no_target": "The row's target is missing or empty.",
    "field_not_text": "A field holds something other than text, such as a list or an object.",
    "no_turns": f"The row has no list of turns. {RECIPES}",
    "bad_turn": "A turn is not an object with a role and a content.",
    "unknown_role": "A role is not system, user, assistant or tool, nor a known word for one.",
    "not_text": "A turn holds something other than text, such as an image or a number.",
    "no_answer": "No turn is the assistant's.",
    "empty_answer": "The assistant's last turn has no text and no tool call.",
    "empty_turn": "A turn of the user, or an earlier one of the assistant, is empty.",
    "no_question": "No turn comes before the assistant's.",
    "misplaced_part": "Reasoning or a tool call is in a turn that is not the assistant's.",
    "bad_tool_call": "A tool call lacks a name, or its arguments are not a JSON object.",
    "bad_tools": "The tools are not a list of JSON objects.",
    "bad_template_kwargs": f"{_KWARGS} is not a JSON object.",
}
# What is left out of a conversation that is kept.
IGNORED = {
    "turns_after_answer": "Turns after the assistant's last trained one are left out.",
    "system_column": "The system column is ignored where the turns start with another system turn.",
}


def read_conversation(row: Row) -> tuple[Conversation, set[str]]:
    """The row's conversation, and the keys of `IGNORED` that apply to it."""
    if len(row) == 1:  # Most datasets have nothing but turns.
        [written] = row.values()
        turns, ignored = untagged(_listed_turns(written), has_tools=False), set[str]()
        return Conversation(_up_to_answer(turns, ignored)), ignored

    column, answer_column = _layout(row)
    if column in COLUMNS["turns"]:
        prompt = _listed_turns(written := decoded(row[column], "no_turns"))
        if prompt[-1]["role"] == "assistant" and "rejected" not in row:
            answer_column = ""
        # Beside OpenAI's turns, `tools` is what its author gave to the chat template.
        tools, kwargs, system = _settings(row, wraps="role" not in written[0])
    else:
        prompt = _turns_in(row.get(column), "user")
        tools, kwargs, system = _settings(row, wraps=True)
    history = _history(given) if (given := first_of(row, COLUMNS["history"])) else []
    ignored = set()

    def ending_in(name: str) -> list[Turn]:
        turns, answer = prompt, _answer(row.get(name), bool(tools))
        if answer and answer[0]["role"] != "assistant":  # It has the prompt too.
            turns = answer
        elif not prompt:
            raise MalformedError("no_input")
        elif answer:
            asked = prompt[: -len(answer)] if prompt[-len(answer) :] == answer else prompt
            turns = _with_context(_as_context(asked), row, column) + answer
        elif name:
            raise MalformedError("no_target")
        turns = _with_system(_with_history(turns, history), system, ignored)
        return untagged(turns, bool(tools))

    turns, rejected = _up_to_answer(ending_in(answer_column), ignored), None
    if "rejected" in row:
        has_other = bool(_answer(row["rejected"], bool(tools)))
        turns, rejected = _preferred(turns, ending_in("rejected") if has_other else [])
    found = Conversation(turns, tools or None, template_kwargs=kwargs or None, rejected=rejected)
    return found, ignored


def _layout(row: Row) -> tuple[str, str]:
    """The column of the row's prompt, and that of its answer. Either may be empty."""
    layouts, answer = _layouts_among(*row)
    filled = (each for each in layouts if row[each[0]] not in (None, "", []))
    layout = next(filled, layouts[0] if layouts and "rejected" not in row else ("",))
    return layout[0], layout[1] if len(layout) > 1 else answer


@cache
def _layouts_among(*columns: str) -> tuple[list[tuple[str, ...]], str]:
    """Also the column that may answer a list of turns."""
    names = set(columns) - (set(COLUMNS["answer"]) - {"chosen"} if "rejected" in columns else set())
    answer = next((name for name in COLUMNS["answer"] if name in names), "")
    return [each for each in TURN_LAYOUTS if names.issuperset(each)], answer


def _listed_turns(value: Any) -> list[Turn]:
    if not (written := decoded(value, "no_turns")) or not isinstance(written, list):
        raise MalformedError("no_turns")
    return read_turns(written)


def _turns_in(value: Any, role: str) -> list[Turn]:
    """The turns that a cell holds, or its text as a turn of `role`."""
    if holds_turns(value):
        return read_turns([value] if isinstance(value, dict) else decoded(value))
    text = "" if value == [] else text_of(value)
    return [{"role": role, "content": text}] if text.strip() else []


def _answer(value: Any, has_tools: bool) -> list[Turn]:
    """As in xLAM, an answer may be a bare list of calls."""
    calls = decoded(value) if has_tools else None
    if isinstance(calls, list) and all(isinstance(c, dict) and "arguments" in c for c in calls):
        return calls and [{"role": "assistant", "content": "", "tool_calls": read_calls(calls)}]
    return _turns_in(value, "assistant")


def _as_context(turns: Sequence[Turn]) -> list[Turn]:
    return [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in turns]


def _settings(row: Row, wraps: bool) -> tuple[list[Any], dict[str, Any], str]:
    """The tools, the arguments for the chat template, and the system text."""
    if _only_tools_among(*row):
        return read_tools(row.get("tools"), wraps), {}, ""
    if any(map(row.get, COLUMNS["media"])):
        raise MalformedError("not_text")
    if not isinstance(given := decoded(row.get(_KWARGS) or None) or {}, dict):
        raise MalformedError("bad_template_kwargs")
    kwargs = {key: value for key, value in given.items() if value is not None and key != "tools"}
    holders = (decoded(row.get(name) or None) for name in COLUMNS["holds_tools"])
    held = (holder.get("tools") for holder in holders if isinstance(holder, dict))
    # Other datasets' metadata may only name its tools.
    lists = [*map(row.get, COLUMNS["tools"]), *(x for x in held if "{" in str(x))]
    found = (read_tools(each, wraps or place > 0) for place, each in enumerate(lists) if each)
    tools = next(filter(None, found), [])
    texts = _texts(next(filter(None, map(row.get, COLUMNS["system"])), None))
    for key in SPELLINGS["template_kwargs"]["system"]:
        texts += _texts(kwargs.pop(key, None))
    for key in SPELLINGS["template_kwargs"]["tools"]:
        for each in kwargs.pop(key, None) or ():
            rest, more = split_tools(each) if isinstance(each, str) else ("", read_tools([each]))
            texts, tools = [*texts, rest], tools + more
    return tools, as_json(kwargs, "bad_template_kwargs"), "\n\n".join(filter(None, texts))


@cache
def _only_tools_among(*columns: str) -> bool:
    return {*OTHER_COLUMNS}.intersection(columns) <= {"tools"}


def _texts(value: Any) -> list[str]:
    texts = map(text_of, value if isinstance(value, list) else [value])
    return list(filter(str.strip, texts))


def _with_context(turns: list[Turn], row: Row, prompt_column: str) -> list[Turn]:
    """Adds the passage that the last turn asks about, or the turns that lead up to it."""
    for name in COLUMNS["context"]:
        if name == prompt_column or (value := row.get(name)) is None or not turns:
            continue
        if holds_turns(value):
            turns = _with_history(turns, _history(value))
            continue
        text, last = "\n\n".join(_texts(value)), turns[-1]
        # A prompt that was made from its context has it already. Alpaca's never is.
        if text and (
            prompt_column == "instruction" or all(text not in t["content"] for t in turns)
        ):
            turns = [*turns[:-1], last | {"content": f"{last['content']}\n\n{text}"}]
    return turns


def _with_history(turns: list[Turn], history: list[Turn]) -> list[Turn]:
    own = int(turns[0]["role"] == "system")
    if not history or _as_context(turns[own : own + len(history)]) == history:
        return turns
    return [*turns[:own], *history, *turns[own:]]


def _with_system(turns: list[Turn], system: str, ignored: set[str]) -> list[Turn]:
    own = int(turns[0]["role"] == "system")
    if system and not (own and turns[0]["content"]):
        return [{"role": "system", "content": system}, *turns[own:]]
    if system and turns[0]["content"] != system:
        ignored.add("system_column")
    return turns


def _preferred(chosen: list[Turn], other: list[Turn]) -> tuple[list[Turn], list[Turn] | None]:
    """Makes what both share the prompt. Also gives the other's answer, if it has one of its own."""
    pairs = enumerate(zip(chosen, other, strict=False))
    start = next((place for place, (one, two) in pairs if one != two), 0)
    if start and is_trained(chosen[start]) and other[start]["role"] == "assistant":
        return _as_context(chosen[:start]) + chosen[start:], other[start:]
    return _as_context(chosen[:-1]) + chosen[-1:], None


def _history(value: Any) -> list[Turn]:
    """Turns, or pairs of a question and its answer."""
    if not isinstance(listed := decoded(value or None, "bad_turn") or [], list):
        raise MalformedError("bad_turn")
    if all(isinstance(pair, list) and len(pair) == 2 for pair in listed):
        listed = [turn for pair in listed for turn in Conversation.of_pair(*pair).turns]
    return _as_context(read_turns(listed))


def _up_to_answer(turns: list[Turn], ignored: set[str]) -> list[Turn]:
    """Ends with the last answer that is trained, which every kind of model takes as its target."""
    end = len(turns)
    while end and not is_trained(turns[end - 1]):
        end -= 1
    if not end:
        raise MalformedError("only_context" if any("weight" in t for t in turns) else "no_answer")
    if end < len(turns):
        turns = turns[:end]
        ignored.add("turns_after_answer")
    if turns[0]["role"] != "user" and not any(map(_asks, turns)):
        raise MalformedError("no_question")
    for turn in reversed(turns):
        is_empty = not turn["content"] or turn["content"].isspace()
        if is_empty and turn["role"] in ("user", "assistant") and "tool_calls" not in turn:
            raise MalformedError("empty_answer" if turn is turns[-1] else "empty_turn")
    return turns


def _asks(turn: Turn) -> bool:
    return turn["role"] == "user" or (turn["role"] != "assistant" and bool(turn["content"].strip()))
