"""The segmenter's public class."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..extras import require_extra
from .default_model import default_model_path
from .spans import Sentence

if TYPE_CHECKING:
    from .model import Model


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
        self._path = default_model_path() if model is None else Path(model).absolute()
        self._models_by_process: dict[int, Model] = {}
        if model is not None:
            self._model()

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

        return find_sentences(text, self._model())

    def _model(self) -> Model:
        from .model import Model

        process = os.getpid()
        if process not in self._models_by_process:
            self._models_by_process[process] = Model(self._path)
        return self._models_by_process[process]

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_models_by_process": {}}
