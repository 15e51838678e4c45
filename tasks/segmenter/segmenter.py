"""The segmenter as callers see it."""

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
    """Splits text with the ONNX file `model`, by default the English one. Safe to fork or pickle.

    A file that is given is checked at once. The default is loaded when first needed.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        require_extra("segmenter", "Splitting text into sentences", "onnxruntime")
        self._path = default_model_path() if model is None else Path(model).absolute()
        self._models_by_process: dict[int, Model] = {}
        if model is not None:
            self._model()

    def sentences(self, text: str | Sequence[str]) -> list[str]:
        """Exact slices of `text`, in order. The items of a list are taken as paragraphs."""
        whole = text if isinstance(text, str) else "\n\n".join(text)
        return [sentence.text for sentence in self.scan(whole)]

    def segment(self, texts: Sequence[str]) -> list[list[Sentence]]:
        """The sentences of each text, with offsets and tokens. No text affects another."""
        if isinstance(texts, str):
            raise TypeError("segment() takes a list of texts. For one, call segment([text])[0].")
        return [list(self.scan(text)) for text in texts]

    def scan(self, text: str) -> Iterator[Sentence]:
        """The same sentences one by one. A paragraph is not worked on until it is reached."""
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
