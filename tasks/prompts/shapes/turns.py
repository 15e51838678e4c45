"""Turns as datasets write them, in the form that chat templates take."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ...system.settings import packaged_table
from ..conversation import Turn

SPELLINGS = packaged_table("spellings.toml")
_KEYS, _FLAGS = SPELLINGS["keys"], SPELLINGS["flags"]
_ROLES = {word: role for role, words in SPELLINGS["roles"].items() for word in words}
_SPEAKERS = {word: role for word, role in _ROLES.items() if role != "call"}
# Chat templates read the other keys, such as `name`. gpt-oss's knows reasoning only as `thinking`.
_READ_KEYS = {*_FLAGS, *(key for keys in _KEYS.values() for key in keys)} - {"thinking"}
_CALLING = {"role", "content", "tool_calls"}
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class MalformedError(Exception):
    def __init__(self, reason: str) -> None:
        """`reason` is why the row is dropped."""
        super().__init__(reason)
        self.reason = reason


class RefusedError(ValueError):
    """A row that stops the read, since dropping it would hide the fault. It says cause and fix."""


def holds_turns(value: Any) -> bool:
    """Whether it is a turn, or a list of turns, or JSON text of such a list."""
    if isinstance(value, str):
        value = value[:1] == "[" and decoded(value)
    first = value[0] if value and isinstance(value, list) else value
    return isinstance(first, dict) and str(first_of(first, _KEYS["role"])).lower() in _ROLES


def read_turns(written: list[Any]) -> list[Turn]:
    """A null counts as a missing key, since that is how Parquet stores one."""
    turns: list[Turn] = []
    for each in written:
        if not isinstance(each, dict):
            raise MalformedError("bad_turn")
        # Nearly every turn is just a role and a text, and needs no more than this.
        word, text = each.get("role") or each.get("from"), each.get("content") or each.get("value")
        if len(each) == 2 and type(text) is type(word) is str and word in _SPEAKERS:
            turns.append({"role": _SPEAKERS[word], "content": text})
            continue
        # So is nearly every turn with calls, but for those.
        calls = each.keys() == _CALLING and word == "assistant" and each["tool_calls"]
        if calls and type(calls) is list and isinstance(each["content"], str | None):
            turns.append({"role": word, "content": text or "", "tool_calls": read_calls(calls)})
            continue
        if not isinstance(word := first_of(each, _KEYS["role"]), str):
            raise MalformedError("bad_turn")
        if not (role := _ROLES.get(word.lower())):
            raise MalformedError("unknown_role")
        turn, last = _turn(each, role), turns[-1] if turns else {}
        # Such data has no other way to write text and calls in one turn.
        if role == "call" and last.get("role") == "assistant" and _alike(last, turn):
            last.setdefault("tool_calls", []).extend(turn["tool_calls"])
        else:
            turns.append(turn)
    return turns


def _alike(one: Turn, other: Turn) -> bool:
    return one.get("weight") == other.get("weight") and "reasoning_content" not in other


def _turn(written: dict[str, Any], role: str) -> Turn:
    content = first_of(written, _KEYS["content"])
    text, reasoning, calls = ("", "", read_calls(content)) if role == "call" else _parts(content)
    for key in _KEYS["calls"]:
        if listed := decoded(written.get(key) or None, "bad_tool_call"):
            calls += read_calls(listed)

    turn: Turn = {"role": "assistant" if role == "call" else role, "content": text}
    if others := {k: v for k, v in written.items() if k not in _READ_KEYS and v is not None}:
        turn |= as_json(others, "bad_turn")
    if not isinstance(earlier := next(filter(None, map(written.get, _KEYS["reasoning"])), ""), str):
        raise MalformedError("not_text")
    if reasoning := earlier + reasoning:
        turn["reasoning_content"] = reasoning
    if calls:
        turn["tool_calls"] = calls
    if turn["role"] == "assistant":
        return turn | {"weight": 0} if _is_context(written) else turn
    if reasoning or calls:
        raise MalformedError("misplaced_part")
    return turn


def _is_context(written: dict[str, Any]) -> bool:
    marks = {key: written[key] for key in _FLAGS if written.get(key) is not None}
    for key, value in marks.items():
        if str(value).lower() not in _TRUTH:
            raise RefusedError(
                f"an answer has {key} = {value!r:.40}, but a turn is either trained or not. "
                "Write 0 or 1"
            )
    return any(_TRUTH[str(value).lower()] == _FLAGS[key] for key, value in marks.items())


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
            kind, value = part.get("type") or "text", first_of(part, ("text", "value"))
        if kind in ("input_text", "output_text"):
            kind = "text"
        if kind == "tool_call":
            calls += read_calls(value)
        elif kind in ("text", "reasoning") and isinstance(value, str):
            texts[kind].append(value)
        else:
            raise MalformedError("not_text")
    return "".join(texts["text"]), "".join(texts["reasoning"]), calls


def read_calls(written: Any) -> list[dict[str, Any]]:
    """One call or several, in OpenAI's form but with the arguments as an object."""
    calls, listed = [], decoded(written, "bad_tool_call")
    for call in listed if listed and isinstance(listed, list) else [listed]:
        function = (call.get("function") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise MalformedError("bad_tool_call")
        name, given = function.get("name"), first_of(function, ("arguments", "parameters"))
        arguments = {} if given in (None, "") else decoded(given, "bad_tool_call")
        if not (name and isinstance(name, str) and isinstance(arguments, dict)):
            raise MalformedError("bad_tool_call")
        known = {} if call.get("id") is None else {"id": call["id"]}
        function = {"name": name, "arguments": arguments}
        calls.append(as_json({**known, "type": "function", "function": function}, "bad_tool_call"))
    return calls


def first_of(values: Mapping[str, Any], keys: Iterable[str]) -> Any:
    """The first that is not null."""
    for key in keys:
        if (value := values.get(key)) is not None:
            return value
    return None


def text_of(value: Any) -> str:
    """Numbers count as text, since a table's column of digits is read as numbers."""
    if value is None:
        return ""
    if not isinstance(value, str | int | float):
        raise MalformedError("field_not_text")
    return str(value)


def decoded(value: Any, reason: str = "") -> Any:
    """Parses a string as JSON. If it is not JSON, that is the `reason`, or else it stays text."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except (ValueError, RecursionError):
        if reason:
            raise MalformedError(reason) from None
        return value
    # Only a `\u` escape can give a lone surrogate, which UTF-8 cannot encode.
    return as_json(parsed, reason or "bad_turn") if "\\u" in value else parsed


def as_json(value: Any, reason: str) -> Any:
    """`value`, if JSON in UTF-8 holds it exactly. Parquet also has bytes and dates."""
    try:
        if msgspec.json.decode(msgspec.json.encode(value)) == value:
            return value
    except (TypeError, ValueError, RecursionError):
        pass
    raise MalformedError(reason)
