"""A row of `messages`, or of ShareGPT's `conversations`, as the turns that chat templates take."""

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from ..conversation import Conversation, Turn

TURN_COLUMNS = ("messages", "conversations", "conversation")
_MEDIA_COLUMNS = ("images", "audios", "videos")
OTHER_COLUMNS = ("system", "tools", "chat_template_kwargs", *_MEDIA_COLUMNS)

# Why a conversation is dropped.
MALFORMED = {
    "no_turns": "The row has no list of turns.",
    "bad_turn": "A turn is not an object with a role and a content.",
    "unknown_role": "A role is not system, user, assistant or tool, nor ShareGPT's word for one.",
    "not_text": "A turn holds something other than text, such as an image or a number.",
    "no_answer": "No turn is the assistant's.",
    "empty_answer": "The assistant's last turn has no text and no tool call.",
    "empty_turn": "A turn of the user, or an earlier one of the assistant, is empty.",
    "no_question": "The first turn, after any system turn, is not the user's.",
    "late_system_turn": "A system turn is not the first turn.",
    "repeated_role": "The user or the assistant has two turns in a row.",
    "stray_tool_result": "A tool's result follows the user's turn, not the assistant's.",
    "misplaced_part": "Reasoning or a tool call is in a turn that is not the assistant's.",
    "bad_tool_call": "A tool call lacks a name, or its arguments are not a JSON object.",
    "bad_tools": "The tools are not a list of JSON objects.",
}
# What is left out of a conversation that is kept.
IGNORED = {
    "turns_after_answer": "Turns after the assistant's last are left out.",
    "system_column": "The system column is ignored where the turns start with another system turn.",
}

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "function_call", "model"), "assistant"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "ipython"), "tool"),
}
_WEIGHT_KEYS = ("weight", "loss_weight", "loss_mask", "loss", "train", "trainable")
_READ_KEYS = {"role", "from", "content", "value", "tool_calls", "function_call", *_WEIGHT_KEYS}


class MalformedError(Exception):
    def __init__(self, reason: str) -> None:
        """`reason` is a key of `shapes.MALFORMED`."""
        super().__init__(reason)
        self.reason = reason


def read_conversation(row: Mapping[str, Any]) -> tuple[Conversation, set[str]]:
    """The row's conversation, and the keys of `IGNORED` that apply to it.

    A null counts as a missing key, since that is how Parquet stores one.
    """
    written = _decoded(next(filter(None, map(row.get, TURN_COLUMNS)), None), "no_turns")
    if not written or not isinstance(written, list):
        raise MalformedError("no_turns")
    if any(map(row.get, _MEDIA_COLUMNS)):
        raise MalformedError("not_text")
    turns, ignored = list[Turn](), set[str]()
    for each in written:
        turn = _turn(each)
        is_context = turn.pop("masked", False) or 0 in map(each.get, _WEIGHT_KEYS)
        if is_context and turn["role"] == "assistant":
            turn["weight"] = 0
        # ShareGPT has no other way to write text and calls in one turn.
        if _role(each) == "function_call" and turns and turns[-1]["role"] == "assistant":
            turns[-1].setdefault("tool_calls", []).extend(turn["tool_calls"])
        else:
            turns.append(turn)

    if system := row.get("system"):
        first = _turn({"role": "system", "content": system})
        if turns[0]["role"] != "system":
            turns.insert(0, first)
        elif turns[0]["content"] != first["content"]:
            ignored.add("system_column")
    while turns and (turns[-1]["role"] != "assistant" or "weight" in turns[-1]):
        turns.pop()
        ignored.add("turns_after_answer")
    _check_order(turns)
    tools, kwargs = _tools(row.get("tools"), "from" in written[0]), row.get("chat_template_kwargs")
    return Conversation(turns, tools, template_kwargs=kwargs or None), ignored


def _role(written: dict[str, Any]) -> str:
    role = written.get("role") or written.get("from")
    if not isinstance(role, str):
        raise MalformedError("bad_turn")
    return role.lower()


def _turn(written: Any) -> Turn:
    if not isinstance(written, dict):
        raise MalformedError("bad_turn")
    if (role := _role(written)) not in _ROLES:
        raise MalformedError("unknown_role")
    content = _first(written, "content", "value")
    if role == "function_call":
        text, reasoning, calls = "", "", _calls(content)
    else:
        text, reasoning, calls = _parts(content)
    for key in ("tool_calls", "function_call"):
        if listed := _decoded(written.get(key) or None, "bad_tool_call"):
            calls += _calls(listed)

    turn: Turn = {"role": _ROLES[role], "content": text}
    # Chat templates read other keys too, such as `name` and `tool_call_id`.
    if others := {k: v for k, v in written.items() if k not in _READ_KEYS and v is not None}:
        turn |= _as_json(others, "bad_turn")
    # `thinking` stays too, since gpt-oss's template knows no other name.
    names = [turn.pop("reasoning_content", ""), turn.pop("reasoning", ""), turn.get("thinking")]
    if not isinstance(earlier := next(filter(None, names), ""), str):
        raise MalformedError("not_text")
    if reasoning := earlier + reasoning:
        turn["reasoning_content"] = reasoning
    if calls:
        turn["tool_calls"] = calls
    if (reasoning or calls) and turn["role"] != "assistant":
        raise MalformedError("misplaced_part")
    return turn


def _parts(content: Any) -> tuple[str, str, list[Any]]:
    """The text, the reasoning and the tool calls."""
    if content is None or isinstance(content, str):
        return content or "", "", []
    if not isinstance(content, list):
        raise MalformedError("not_text")
    texts, calls = {"text": list[str](), "reasoning": list[str]()}, []
    for part in content:
        kind, value = "text", part
        if isinstance(part, dict):
            kind, value = part.get("type") or "text", _first(part, "text", "value")
        if kind in ("input_text", "output_text"):
            kind = "text"
        if kind == "tool_call":
            calls += _calls(value)
        elif kind in ("text", "reasoning") and isinstance(value, str):
            texts[kind].append(value)
        else:
            raise MalformedError("not_text")
    return "".join(texts["text"]), "".join(texts["reasoning"]), calls


def _calls(written: Any) -> list[dict[str, Any]]:
    """One call or several, in OpenAI's form but with the arguments as an object."""
    calls, listed = [], _decoded(written, "bad_tool_call")
    for call in listed if listed and isinstance(listed, list) else [listed]:
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise MalformedError("bad_tool_call")
        name, given = function.get("name"), _first(function, "arguments", "parameters")
        arguments = {} if given in (None, "") else _decoded(given, "bad_tool_call")
        if not (name and isinstance(name, str) and isinstance(arguments, dict)):
            raise MalformedError("bad_tool_call")
        known = {} if call.get("id") is None else {"id": call["id"]}
        function = {"name": name, "arguments": arguments}
        calls.append(_as_json({**known, "type": "function", "function": function}, "bad_tool_call"))
    return calls


def _tools(written: Any, is_sharegpt: bool) -> list[Any] | None:
    if not (tools := _decoded(written or None, "bad_tools")):
        return None
    if not isinstance(tools, list):
        raise MalformedError("bad_tools")
    tools = [_decoded(tool, "bad_tools") for tool in tools]
    if not all(isinstance(tool, dict) for tool in tools):
        raise MalformedError("bad_tools")
    if is_sharegpt:  # It lists bare functions, which chat templates expect in OpenAI's form.
        tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
    return list(_as_json(tools, "bad_tools"))


def _check_order(turns: list[Turn]) -> None:
    if not turns:
        raise MalformedError("no_answer")
    spoken = turns[1:] if turns[0]["role"] == "system" else turns
    roles = [turn["role"] for turn in spoken]
    if "system" in roles:
        raise MalformedError("late_system_turn")
    if roles[0] != "user":
        raise MalformedError("no_question")
    for before, role in pairwise(roles):
        if before == role != "tool":
            raise MalformedError("repeated_role")
        if (before, role) == ("user", "tool"):
            raise MalformedError("stray_tool_result")
    for turn in reversed(spoken):
        if turn["role"] != "tool" and not turn["content"].strip() and "tool_calls" not in turn:
            raise MalformedError("empty_answer" if turn is spoken[-1] else "empty_turn")


def _first(values: dict[str, Any], key: str, other_key: str) -> Any:
    return values.get(other_key) if values.get(key) is None else values[key]


def _decoded(value: Any, reason: str) -> Any:
    """Parses `value` as JSON if it is a string. Any other value is returned unchanged."""
    if not isinstance(value, str):
        return value
    try:
        decoded = json.loads(value)
    except (ValueError, RecursionError):
        raise MalformedError(reason) from None
    # Only a `\u` escape can give a lone surrogate, which UTF-8 cannot encode.
    return _as_json(decoded, reason) if "\\u" in value else decoded


def _as_json(value: Any, reason: str) -> Any:
    """`value`, if it can be written as JSON in UTF-8. Parquet also has bytes and dates."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError):
        raise MalformedError(reason) from None
    return value
