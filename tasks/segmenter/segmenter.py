"""The segmenter, and what it finds. Offsets count code points of the text that it was given."""

import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..system.extras import require_extra
from ..system.settings import packaged_data

DEFAULT_MODEL = packaged_data() / "segmenter/en.onnx"


@functools.cache
def default_model_fingerprint() -> str:
    """The SHA-256 of the English model's file."""
    return hashlib.sha256(DEFAULT_MODEL.read_bytes()).hexdigest()


@dataclass(frozen=True, slots=True)
class Token:
    """A token as it is written, so "don't" is one. `text` is the input's slice `[start:end]`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sentence and its `tokens`. `text` is the input's slice `[start:end]`."""

    start: int
    end: int
    text: str
    # An array of each token's start and end. Most callers never ask for the tokens.
    _token_bounds: Any = field(repr=False, compare=False)

    @property
    def tokens(self) -> list[Token]:
        return [
            Token(start, end, self.text[start - self.start : end - self.start])
            for start, end in self._token_bounds.tolist()
        ]


class Segmenter:
    """Splits text into sentences and tokens. It runs on one thread, and is safe to fork or pickle.

    Sentences are exact slices of the text, in order, and cover everything but whitespace. A blank
    line always ends a sentence; a single line break counts as a space. A URL or an e-mail address
    is never split.

    Args:
        model: The path of an ONNX file, which is checked at once. None is the English model, which
            is loaded when first needed.

    Raises:
        SegmenterError: If the model is missing, is not ONNX, or has missing or wrong metadata.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        require_extra("segmenter", "Splitting text into sentences", "onnxruntime")
        self._path = DEFAULT_MODEL if model is None else Path(model).absolute()
        if model is not None:
            _ = self._model

    def sentences(self, text: str | Sequence[str]) -> list[str]:
        """The sentences of a text, as strings.

        Args:
            text: A text, or a list of its paragraphs.
        """
        whole = text if isinstance(text, str) else "\n\n".join(text)
        return [sentence.text for sentence in self.scan(whole)]

    def segment(self, texts: Sequence[str]) -> list[list[Sentence]]:
        """A list of `Sentence` for each text, with offsets and tokens.

        Args:
            texts: A list of texts. None of them affects another's result.
        """
        if isinstance(texts, str):
            raise TypeError("segment() takes a list of texts. For one, call segment([text])[0].")
        return [list(self.scan(text)) for text in texts]

    def scan(self, text: str) -> Iterator[Sentence]:
        """Yields each `Sentence` of one text, segmenting a paragraph only when it is reached.

        Args:
            text: The text to split.
        """
        from .decoding import find_sentences

        for bounds in find_sentences(text, self._model):
            start, end = int(bounds[0, 0]), int(bounds[-1, 1])
            yield Sentence(start, end, text[start:end], bounds)

    @functools.cached_property
    def _model(self) -> Any:
        from .model import Model

        return Model(self._path)

    def __getstate__(self) -> dict[str, object]:
        return {"_path": self._path}
