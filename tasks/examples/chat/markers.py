"""Makes special tokens and turn markers that occur in the data encode as ordinary text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...vocabulary.huggingface.model_tokenizer import any_of, spans_of
from ...vocabulary.huggingface.pretrained import Pretrained

# Answers rightly contain these, so they keep their ids.
_PART_OF_ANSWERS = frozenset({"<think>", "</think>", "<tool_call>", "</tool_call>"})
# Put inside a marker until the text is tokenised. No template changes it. It is a marker too.
BREAK = "<Zq7break>"


class Markers:
    def __init__(self, model: Pretrained, frame_text: str) -> None:
        """`frame_text` is what the chat template writes around plain turns."""
        added = model.added_tokens
        # Added tokens may also be words or runs of whitespace.
        in_frame = {t for t in any_of(added).findall(frame_text) if re.search(r"[^\w\s]", t)}
        special = {token for token, is_special in added.items() if is_special}
        self._tokens = frozenset(t for t in special | in_frame if len(t) > 1) - _PART_OF_ANSWERS
        self._pattern, self._tokenizer = any_of(self._tokens), model.tokenizer
        self._hidden = any_of([*self._tokens, BREAK])
        self.pattern = self._hidden.pattern
        self._starts = {token[0] for token in [*self._tokens, BREAK]}

    def are_in(self, text: str) -> bool:
        # Looking for one character is many times faster than any pattern.
        return any(map(text.__contains__, self._starts)) and bool(self._hidden.search(text))

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._hidden.sub(lambda found: found[0][0] + BREAK + found[0][1:], value)
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return list(map(self.hide, value)) if isinstance(value, list | tuple) else value

    def locate(self, pieces: Sequence[str]) -> tuple[np.ndarray, ...]:
        """As the tokenizer's `locate_all`, for one text that has hidden markers."""
        parts = [part.replace(BREAK, "") for part in self._pattern.split("".join(pieces))]
        spans = spans_of([piece.replace(BREAK, "") for piece in pieces])
        ids, found = self._tokenizer.locate_among(parts, self._tokens, spans)
        return ids, np.array([len(ids)]), np.array(found, np.int32).ravel()
