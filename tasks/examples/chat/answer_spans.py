"""Finds the answers in the text that a chat template gives.

Rendering a few short probe conversations shows how the template opens and ends an answer. A real
conversation is rendered twice: as it is, and with a numbered anchor at the end of each turn's text.
An answer starts after the first assistant header that follows the previous turn. It ends with the
first end-of-turn marker after its own anchor.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from ...prompts.conversation import Turn
from ...system.errors import TemplateError
from ...vocabulary.huggingface.byte_level import Span
from ...vocabulary.huggingface.chat_template import ChatTemplate
from ...vocabulary.huggingface.model_tokenizer import any_of

_QUESTION, _ANSWER, _OTHER = "Zq0question", "Zq0answer", "Zq0other"
_FUNCTION = {"name": "zq0function", "arguments": {"key": _ANSWER}}
_CALL_ID = "call00001"
_SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "A."}}}
_TOOL = {"name": "zq0function", "description": "A.", "parameters": _SCHEMA}
# Templates test whether a text ends in `</tool_response>`, `/nothink` and the like, so the anchor
# goes before such an ending.
_CONTROL_SUFFIX = re.compile(r"(?<=.)(</\w+>|(?<!<)/\w+)\Z", re.DOTALL)


def _turn(role: str, content: str = _OTHER, **more: Any) -> Turn:
    return {"role": role, "content": content, **more}


_ASK, _REPLY = _turn("user", _QUESTION), _turn("assistant", _ANSWER)
_NEXT = (_turn("user"), _turn("assistant", "a"))
_CALL = _turn(
    "assistant", "", tool_calls=[{"type": "function", "id": _CALL_ID, "function": _FUNCTION}]
)
_RESULT = _turn("tool", name=_FUNCTION["name"], tool_call_id=_CALL_ID)


class Found(NamedTuple):
    spans: list[Span]
    dropped_reasoning: bool


class AnswerFinder:
    def __init__(self, template: ChatTemplate, added_tokens: Iterable[str]) -> None:
        self._template = template
        added = any_of(token for token in added_tokens if token.strip()).pattern[1:-1]
        # A turn marker may be ordinary text, such as `[INST]`, and not an added token.
        self._tag = re.compile(rf"{added}|<[^<>\s]+>|\[/?[A-Z_]+\]")
        self._unit = re.compile(rf"{self._tag.pattern}|\w+|.", re.DOTALL)
        self._headers = functools.cache(self._learn_headers)

        text = template.render([_ASK, _REPLY])
        if text.count(_ANSWER) != 1 or not 0 <= text.find(_QUESTION) < text.find(_ANSWER):
            template.refuse("it does not write a question and then its answer, given as text")
        before, _, rest = text.partition(_QUESTION)
        header, _, closing = rest.partition(_ANSWER)
        between = self._gap([_ASK, _REPLY, *_NEXT], _ANSWER, _OTHER) or ""
        self._opening_tags = self._tag.findall(header)[1:]
        # What ends the last answer, if anything does.
        self.ending = self._ending(closing, between)
        tags = self._tag.findall(between)
        # GLM has nothing between an answer and the user's header.
        only_header = not self.ending and tags == self._tag.findall(before)[-1:]
        if self.ending and between.startswith(self.ending):
            earlier = self.ending
        else:
            earlier = "" if only_header or not tags else self._ending(between, "")
        self._endings = [each.lstrip() for each in (self.ending, earlier) if each]
        # What follows an answer that has no ending.
        self._followers = [] if earlier or not between else [between]
        self._closing = closing
        self._text_end = self._end_pattern(self._endings, self._followers)
        with_system = self._gap([_turn("system"), _ASK, _REPLY], "", _QUESTION) or ""
        # The template's text around the turns, without its default system turn.
        self.frame_text = "".join([with_system or before, header, closing, between])

    def find(self, messages: Sequence[Turn], tools: Any, first: int, text: str) -> Found:
        """The spans in `text` of the assistant's turns from number `first` on."""
        refuse = functools.partial(self._template.refuse, tools=tools)
        anchors = self._anchors(messages, tools, text)
        in_order = sorted((place, number) for (number, _), at in anchors.items() for place in at)
        spans, done, passed, start = [], 0, 0, 0
        for number, turn in enumerate(messages):
            role, content = turn["role"], anchors.get((number, "content"), [])
            if turn["content"].strip() and not content:
                refuse(f"it leaves out the text of a turn of the role {role!r}")
            if role != "assistant":
                # Some templates move the system's text into a later turn.
                done = max([done, *content[-1:]]) if role != "system" else done
                continue
            own = content + anchors.get((number, "reasoning_content"), [])
            calls = turn.get("tool_calls") or ()
            if calls and self._call_end is None:
                refuse("it leaves out tool calls")
            start = self._start(text, done, messages[number - 1]["role"] if number else "")
            end = self._call_end if calls else self._text_end
            found = end.search(text, max([start, *own])) if end and start >= 0 else None
            if found is None or len(content) > 1 or min(own, default=start) < start:
                refuse(f"it is unclear where the answer in turn {number + 1} starts and ends")
            assert found is not None
            done = found.end()
            while passed < len(in_order) and in_order[passed][0] <= done:
                if in_order[passed][0] > start and in_order[passed][1] != number:
                    refuse(f"it writes another turn inside turn {number + 1}, an answer")
                passed += 1
            names = [call["function"]["name"] for call in calls]
            if any(text.count(name, start, done) < names.count(name) for name in names):
                refuse("it leaves out tool calls")
            if number >= first:
                spans.append((start, done))
            if number + 1 < len(messages) and messages[number + 1]["role"] == "assistant":
                done = found.start()  # The next header was learned with this ending as its start.
        last = messages[-1]
        inline = last["content"].rpartition("</think>")[0].replace("<think>", "").strip()
        dropped = bool(inline) and "</think>" not in text[start:]
        if (last.get("reasoning_content") or "").strip():
            dropped = (len(messages) - 1, "reasoning_content") not in anchors
        return Found(spans, dropped)

    def _anchors(
        self, messages: Sequence[Turn], tools: Any, text: str
    ) -> dict[tuple[int, str], list[int]]:
        """Where in `text` each turn's content and reasoning end."""
        name = unused_name(text)
        keys, marked = list[tuple[int, str]](), [dict(turn) for turn in messages]
        for number, turn in enumerate(marked):
            for field in ("content", "reasoning_content"):
                if end := len((value := turn.get(field) or "").rstrip()):
                    suffix = _CONTROL_SUFFIX.search(value, max(0, end - 40), end)
                    end = suffix.start() if suffix and turn["role"] != "assistant" else end
                    turn[field] = f"{value[:end]}{name}{len(keys)}z{value[end:]}"
                    keys.append((number, field))
        parts = re.split(rf"{name}(\d+)z", self._template.render(marked, tools))
        if "".join(parts[::2]) != text:
            reason = "it changes a turn's text in a way that hides where the answers are"
            self._template.refuse(reason, tools)
        anchors, place = dict[tuple[int, str], list[int]](), 0
        for before, key in zip(parts[::2], parts[1::2], strict=False):
            place += len(before)
            anchors.setdefault(keys[int(key)], []).append(place)
        return anchors

    def _start(self, text: str, after: int, previous_role: str) -> int:
        """Where the next answer starts, or -1."""
        headers = self._headers(previous_role)
        if not headers or (place := text.find(headers[0], after)) < 0:
            return -1
        return place + max(len(each) for each in headers if text.startswith(each, place))

    def _learn_headers(self, role: str) -> list[str]:
        """The headers that can open an answer after a turn of `role`.

        The first is the prefix that all answers share. The others are the whole headers of plain
        answers, which may hold empty reasoning tags and may differ between the last turn and
        earlier ones.
        """
        lead = {
            "": [],
            "tool": [_turn("user"), _CALL, _RESULT | {"content": _QUESTION}],
            "assistant": [_turn("user"), _turn(role, _QUESTION)],
        }.get(role, [_turn(role, _QUESTION)])
        # A system turn, or no turn at all, gives no anchor to search from.
        left = "" if role in ("", "system") else _QUESTION

        def gap(turns: list[Turn], right: str = _ANSWER, prompt: bool = False) -> str | None:
            found = self._gap([*lead, *turns], left, right, prompt)
            return found if left or found is None else found.rpartition(_QUESTION)[2]

        plain = [g for g in (gap([_REPLY]), gap([_REPLY, *_NEXT])) if g is not None]
        if not plain:
            return []
        reasoned = gap([_turn("assistant", reasoning_content=_ANSWER)])
        starts = [*plain, reasoned, gap([_CALL], "zq0function")]
        shared = _common_start([self._unit.findall(each) for each in starts if each is not None])
        # The model itself writes what comes after its generation prompt, such as `<think>`.
        prompt = gap([], "", prompt=True)
        if prompt and prompt != gap([], "") and shared.startswith(prompt):
            shared = prompt
        # Some templates write the header's last line feed only if text follows.
        return [shared, *plain, *(each.rstrip() for each in plain)]

    @functools.cached_property
    def writes_tools(self) -> bool:
        tools = [{"type": "function", "function": _TOOL}]
        return "zq0function" in self._template.render([_ASK, _REPLY], tools)

    @functools.cached_property
    def _call_end(self) -> re.Pattern[str] | None:
        closing = self._gap([_ASK, _CALL], _ANSWER, "")
        if closing is None:
            return None
        if not self.ending:
            before_result = self._gap([_ASK, _CALL, _RESULT], _ANSWER, _OTHER) or ""
            follower = before_result.removeprefix(closing.removesuffix(self._closing))
            return self._end_pattern(self._endings, [*self._followers, *filter(None, [follower])])
        if any(ending in closing for ending in self._endings):
            return self._text_end
        # gpt-oss and Gemma 4 end a call with a token of its own.
        return self._end_pattern(self._tag.findall(closing)[-1:], [])

    def _end_pattern(self, endings: list[str], followers: list[str]) -> re.Pattern[str]:
        ahead = list(map(re.escape, followers))
        if not self.ending:
            ahead.append(rf"{re.escape(self._closing)}\Z")
        return re.compile("|".join([any_of(endings).pattern, *(f"(?={each})" for each in ahead)]))

    def _ending(self, closing: str, other: str) -> str:
        """The start of `closing` up to its first tag, and the tags after it that `other` shares."""
        tag = self._tag.search(closing)
        if tag is None:
            return _common_start([list(closing), list(other or closing)]).rstrip()
        if tag[0] in self._opening_tags:
            return ""
        end = tag.end()
        while (
            (tag := self._tag.match(closing, end))
            and tag[0] not in self._opening_tags
            and other.startswith(closing[: tag.end()])
        ):
            end = tag.end()
        return closing[:end]

    def _gap(self, turns: list[Turn], left: str, right: str, prompt: bool = False) -> str | None:
        """Renders `turns`, and returns the text between `left` and `right`.

        An empty `left` or `right` is the start or end of the text. Returns None if either is
        missing or the template fails.
        """
        with suppress(TemplateError):
            text = self._template.render(turns, prompt=prompt)
            start = text.find(left)
            stop = text.find(right, start + len(left)) if right else len(text)
            if start >= 0 and stop >= 0:
                return text[start + len(left) : stop]
        return None


def unused_name(text: str, name: str = "Zqx") -> str:
    """A run of letters that is not in `text`, and that templates leave unchanged."""
    while name in text:
        name += name
    return name + "n"


def _common_start(sequences: list[list[str]]) -> str:
    shared = takewhile(lambda units: len(set(units)) == 1, zip(*sequences, strict=False))
    return "".join(units[0] for units in shared)
