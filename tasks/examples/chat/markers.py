"""Makes special tokens and turn markers that occur in the data encode as ordinary text."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ...vocabulary.huggingface.byte_level import Located, Span
from ...vocabulary.huggingface.model_tokenizer import any_of
from ...vocabulary.huggingface.pretrained import Pretrained
from .answer_spans import unused_name

# Answers rightly contain these, so they keep their ids.
_PART_OF_ANSWERS = frozenset({"<think>", "</think>", "<tool_call>", "</tool_call>"})


class Markers:
    def __init__(self, model: Pretrained, frame_text: str) -> None:
        """`frame_text` is what the chat template writes around plain turns."""
        added = model.added_tokens
        # Added tokens may also be words or runs of whitespace.
        in_frame = {t for t in any_of(added).findall(frame_text) if re.search(r"[^\w\s]", t)}
        special = {token for token, is_special in added.items() if is_special}
        self.tokens = frozenset(special | in_frame) - _PART_OF_ANSWERS
        self.pattern = any_of(self.tokens)
        self.tokenizer = model.tokenizer


class MarkerEscaper:
    """Swaps the markers in one conversation's data for placeholders while a template runs."""

    def __init__(self, markers: Markers, data: Any) -> None:
        self._markers, self._name = markers, unused_name(json.dumps(data), "Zqm")
        self.hidden: list[str] = []

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._markers.pattern.sub(self._stand_in, value)
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return list(map(self.hide, value)) if isinstance(value, list | tuple) else value

    def locate(self, text: str, spans: Sequence[Span]) -> Located:
        """As the tokenizer's `locate`, for a text that has placeholders."""
        stand_in = re.compile(rf"{self._name}(\d+)z")

        def reveal(part: str) -> str:
            return stand_in.sub(lambda found: self.hidden[int(found[1])], part)

        places, done, length = [], 0, 0
        for place in (place for span in spans for place in span):
            length += len(reveal(text[done:place]))
            places.append(length)
            done = place
        markers = self._markers
        parts = list(map(reveal, markers.pattern.split(text)))
        moved = list(zip(places[::2], places[1::2], strict=True))
        return markers.tokenizer.locate_among(parts, markers.tokens, moved)

    def _stand_in(self, found: re.Match[str]) -> str:
        self.hidden.append(found[0])
        return f"{self._name}{len(self.hidden) - 1}z"
