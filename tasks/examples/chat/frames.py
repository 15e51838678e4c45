"""The rule's one fast path: it runs once for each shape of conversation, on slots.

That gives a frame, the text around the slots. Filling it takes no rendering. A shape holds all that
the rule itself looks at, and `WatchingSandbox` shows for which values the template agrees.
"""

import functools
import json
import re
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from ...system.errors import TemplateError
from ...vocabulary.huggingface.chat_template import Chat, ChatTemplate, to_json
from ...vocabulary.huggingface.model_tokenizer import any_of
from ...vocabulary.huggingface.slots import (
    MARK,
    SLOT,
    ObjectSlot,
    SlotInspected,
    WatchingSandbox,
    text_slot,
)
from .adapting import AdaptedRule
from .sequence import Sequence

# Texts are split at these, which stay in the shape.
_THINK_TAG = re.compile("(</?think>)")
_OBJECT_KEY = f"{MARK}object"
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


class _Frame(NamedTuple):
    sequences: list[Sequence]
    # For each piece of those: what picks its parts from the values, followed by `texts`.
    pickers: list[list[Callable[[list[str]], Any]]]
    texts: list[str]
    # The values that are also needed in JSON's escapes. Those come after all the values.
    escaped: list[int]
    # The frame does not hold for values in which this is found.
    sought: re.Pattern[str] | None


class Hollow:
    """A conversation as its shape, and the values that fill its slots."""

    __slots__ = ("_ids", "shape", "values")

    def __init__(self, chat: Chat, trim: Any = str.strip) -> None:
        """A plain turn's text is one slot if `trim` leaves it as it is."""
        self.values = values = list[str]()
        self._ids: dict[str, str] = {}
        shape: list[Hashable] = []
        for turn in chat.turns:
            text = turn["content"]
            if len(turn) == 2 and text and trim(text) == text and not _has_tag(text):
                shape.append(turn["role"])
                values.append(text)
            else:
                shape.append((msgspec.json.encode(self._turn(turn)), len(values)))
        tools = chat.tools and [self._object(tool) for tool in chat.tools]
        more = msgspec.json.encode([tools, chat.kwargs]) if tools or chat.kwargs else b"[null,{}]"
        self.shape = (more, *shape)

    def _turn(self, turn: dict[str, Any]) -> dict[str, Any]:
        hollow: dict[str, Any] = {}
        for key, value in turn.items():
            if key in ("id", "tool_call_id") and isinstance(value, str):
                # Equal ids share a slot, so that results can be matched to their calls.
                hollow[key] = self._ids.get(value) or self._ids.setdefault(value, self._text(value))
            elif key == "arguments":
                hollow[key] = self._object(value)
            elif key == "function":
                hollow[key] = self._turn(value)
            elif key == "tool_calls":
                hollow[key] = list(map(self._turn, value))
            else:
                is_text = isinstance(value, str) and key not in ("role", "type")
                hollow[key] = self._text(value) if is_text else value
        return hollow

    def _text(self, text: str) -> Any:
        if _has_tag(text):
            parts = _THINK_TAG.split(text)
            return "".join(part if n % 2 else self._text(part) for n, part in enumerate(parts))
        if not (core := text.strip()):
            return text
        self.values.append(core)
        slot = text_slot(len(self.values) - 1)
        return slot if len(core) == len(text) else text.replace(core, slot, 1)

    def _object(self, value: Any) -> Any:
        if not value:
            return value
        self.values.append(_to_json(value))
        return {_OBJECT_KEY: len(self.values) - 1}


def _to_json(value: Any) -> str:
    """As a template's `tojson`. msgspec is faster, and differs only in how it writes floats."""
    compact = msgspec.json.encode(value)
    if b"0e" in compact.translate(_AS_ZEROS) or b"0.0000" in compact or b"null" in compact:
        return to_json(value)
    return msgspec.json.format(compact, indent=0).decode()


def _has_tag(text: str) -> bool:
    return ">" in text and "think>" in text and bool(_THINK_TAG.search(text))


class Frames:
    def __init__(self, rule: AdaptedRule, template: ChatTemplate) -> None:
        self._rule, self._watch = rule, WatchingSandbox()
        self._render = ChatTemplate(
            template.owner, template.sources, template.named, self._watch
        ).render
        self._frame = functools.lru_cache(maxsize=1024)(self._learn)
        # Whitespace at the end of a plain turn is part of its shape only if it may be stripped.
        self.trim = str.strip if re.search("trim|strip", str(template.sources)) else str.lstrip

    def fill(self, hollow: Hollow, text: str, part: int) -> tuple[Sequence, int] | None:
        """One of a conversation's sequences and their number, or None if it must be rendered.

        `text` has all of its values.
        """
        frame, values = self._frame(hollow.shape), hollow.values
        if frame is None or (frame.sought and frame.sought.search(text)):
            return None
        if frame.escaped:
            values = values + [_to_json(values[number])[1:-1] for number in frame.escaped]
        (_, ending, notes), values = frame.sequences[part], values + frame.texts
        filled = ["".join(pick(values)) for pick in frame.pickers[part]]
        return Sequence(filled, ending, notes), len(frame.sequences)

    def refused(self, hollow: Hollow) -> list[str] | None:
        """Patterns for the values that its frame does not copy. None if it copies none."""
        if (frame := self._frame(hollow.shape)) is None or frame.escaped:
            return None
        return [_THINK_TAG.pattern, *([frame.sought.pattern] if frame.sought else [])]

    def _learn(self, shape: tuple[Any, ...]) -> _Frame | None:
        turns, count = [], 0
        for each in shape[1:]:
            if isinstance(each, str):
                turns.append({"role": each, "content": text_slot(count)})
            else:
                turns.append(_with_slots(each[0]))
            count = count + 1 if isinstance(each, str) else each[1]
        tools, kwargs = _with_slots(shape[0])
        count += sum(map(bool, tools or ()))
        try:
            found = self._rule.sequences(Chat(turns, tools, kwargs), self._render)
        except (SlotInspected, TemplateError):
            return None  # Rendering the real conversation reports any error.
        escaped: list[int] = []

        # They are counted from the end, since the escaped values come before them.
        texts: dict[str, int] = {}

        def picker(piece: str) -> Callable[[list[str]], Any]:
            parts = SLOT.split(piece)
            places = [texts.setdefault(parts[0], -1 - len(texts))]
            for plain, quoted, whole, text in zip(
                *(parts[n::4] for n in (1, 2, 3, 4)), strict=True
            ):
                escaped.extend([int(quoted)] if quoted else [])
                places.append(int(plain or whole or count + len(escaped) - 1))
                places.append(texts.setdefault(text, -1 - len(texts)))
            return itemgetter(*places, texts.setdefault("", -1 - len(texts)))

        pickers = [list(map(picker, each.pieces)) for each in found]
        sought = any_of(self._watch.sought.copy()) if self._watch.sought else None
        is_mangled = any(MARK.lower() in text.lower() for text in texts)
        if is_mangled or (sought and sought.search(text_slot(1234567890))):
            return None
        return _Frame(found, pickers, list(texts)[::-1], escaped, sought)


def _with_slots(shape: bytes) -> Any:
    return json.loads(
        shape, object_hook=lambda o: ObjectSlot(o[_OBJECT_KEY]) if _OBJECT_KEY in o else o
    )
