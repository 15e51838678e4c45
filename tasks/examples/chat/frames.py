"""The rule's one fast path: it runs once for each shape of conversation, on slots.

That gives a frame, the text around the slots. Filling it takes no rendering. A shape holds all that
the rule itself looks at, and `WatchingSandbox` shows for which values the template agrees.
"""

import functools
import json
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import msgspec

from ...system.errors import TemplateError
from ...vocabulary.huggingface.chat_template import Chat, ChatTemplate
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
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class _Frame(NamedTuple):
    # Their pieces are format strings.
    sequences: list[Sequence]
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
        pieces, ending, notes = frame.sequences[part]
        filled = [piece.format(*values) for piece in pieces]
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

        def as_format(piece: str) -> str:
            parts = SLOT.split(piece)
            texts = [text.replace("{", "{{").replace("}", "}}") for text in parts[::4]]
            for place, (plain, quoted, whole) in enumerate(
                zip(*(parts[n::4] for n in (1, 2, 3)), strict=True)
            ):
                escaped.extend([int(quoted)] if quoted else [])
                texts[place] += f"{{{plain or whole or count + len(escaped) - 1}}}"
            return "".join(texts)

        sequences = [each._replace(pieces=list(map(as_format, each.pieces))) for each in found]
        sought = any_of(self._watch.sought.copy()) if self._watch.sought else None
        is_mangled = any(MARK.lower() in p.lower() for each in sequences for p in each.pieces)
        if is_mangled or (sought and sought.search(text_slot(1234567890))):
            return None
        return _Frame(sequences, escaped, sought)


def _with_slots(shape: bytes) -> Any:
    return json.loads(
        shape, object_hook=lambda o: ObjectSlot(o[_OBJECT_KEY]) if _OBJECT_KEY in o else o
    )
