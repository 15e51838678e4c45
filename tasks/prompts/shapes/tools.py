"""Lists of tools, and the tags in which Hermes writes tools, calls and results as text.

A chat template writes these in its model's own syntax, so what the data spells out is taken apart.
"""

import ast
import re
from contextlib import suppress
from typing import Any

from ..conversation import Turn
from .turns import SPELLINGS, MalformedError, as_json, decoded, read_calls

_SYNTAX = re.compile(SPELLINGS["patterns"]["tool_syntax"])


def read_tools(written: Any, wraps: bool = True) -> list[Any]:
    """With `wraps`, a bare function is put in OpenAI's form, which chat templates expect."""
    if not isinstance(tools := decoded(written or None, "bad_tools") or [], list):
        raise MalformedError("bad_tools")
    tools = [decoded(tool, "bad_tools") for tool in tools]
    if not all(isinstance(tool, dict) for tool in tools):
        raise MalformedError("bad_tools")
    return list(as_json([*map(_wrapped, tools)] if wraps else tools, "bad_tools"))


def _wrapped(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" in tool:
        return tool
    # xLAM has the properties in place of their schema.
    given = tool.get("parameters")
    if isinstance(given, dict) and set(map(type, given.values())) == {dict}:
        schema = given if "properties" in given else {"type": "object", "properties": given}
        tool = tool | {"parameters": schema}
    return {"type": "function", "function": tool}


def split_tools(text: str) -> tuple[str, list[Any]]:
    """The rest of a text that lists tools, and those. If it lists none, all of it is the rest."""
    before, _, listed = text.rpartition("<tools>")
    listed, _, after = listed.partition("</tools>")
    if not isinstance(tools := _literal(listed), list):
        tools = list(map(_literal, listed.strip().split("\n")))
    if tools and all(isinstance(t, dict) and t.keys() & {"name", "function"} for t in tools):
        return _SYNTAX.sub("", before + after).strip(), read_tools(tools)
    return text, []


def untagged(turns: list[Turn], has_tools: bool) -> list[Turn]:
    """Without tools, only results lose their tags: the system text then explains the syntax."""
    plain = []
    for turn in turns:
        # Looking for one character is many times faster.
        has_tag = "<" in turn["content"] and "<tool" in turn["content"]
        if has_tag and (has_tools or turn["role"] == "tool"):
            plain += _without_tags(turn)
        else:
            plain.append(turn)
    return plain


def _without_tags(turn: Turn) -> list[Turn]:
    """Tags that hold something else stay text."""
    if turn["role"] == "system":
        return [turn | {"content": rest}] if (rest := split_tools(turn["content"])[0]) else []
    if turn["role"] == "assistant":
        before, calls = _tagged(turn["content"], "tool_call")
        with suppress(MalformedError):
            parsed = read_calls(list(map(_literal, calls)))
            return [turn | {"content": before, "tool_calls": turn.get("tool_calls") or parsed}]
        return [turn]
    before, results = _tagged(turn["content"], "tool_response")
    return [turn] if before else [turn | {"role": "tool", "content": each} for each in results]


def _tagged(text: str, tag: str) -> tuple[str, list[str]]:
    """The text before the first tag, and what the tags hold. None count if other text follows."""
    before, *blocks = text.split(f"<{tag}>")
    parts = [block.partition(f"</{tag}>") for block in blocks]
    if all(end and not after.strip() for _, end, after in parts):
        return before.rstrip(), [inside.strip("\n") for inside, _, _ in parts]
    return text, []


def _literal(text: str) -> Any:
    """The value of JSON or of a Python literal, or else the text."""
    if isinstance(value := decoded(text), str):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(text.strip())
    return value
