"""An ONNX file that gives each character of a paragraph a label."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import labels
from .errors import SegmenterError
from .features import encode
from .metadata import read_metadata
from .runtime import open_session

_ENDS_SENTENCE = np.isin(range(labels.COUNT), (labels.SENTENCE, labels.MULTIWORD_SENTENCE))


def ends_sentence(found: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return _ENDS_SENTENCE[found]


class Model:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._session = _open_file(path)
        self.metadata = read_metadata(path, self._session.get_modelmeta().custom_metadata_map)
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._output = [self._session.get_outputs()[0].name]
        # A test run, so that metadata that does not fit the graph fails now and not during a job.
        self.label("Test " + max(self.metadata.units, key=self.metadata.units.__getitem__))

    def label(self, paragraph: str) -> NDArray[np.uint8]:
        """One label for each character. The last always ends a sentence."""
        units, features = encode(paragraph, self.metadata)
        length, window = len(paragraph), self.metadata.window
        if length < window:
            found = self._run(units, features)[:length]
        else:
            found = np.empty(length, np.uint8)
            start = 0
            while start < length:
                stop = min(start + window, length)
                found[start:stop] = self._run(units[start:stop], features[start:stop])
                ends = np.flatnonzero(ends_sentence(found[start:stop]))
                start = start + int(ends[-1]) + 1 if len(ends) and stop < length else stop
        is_multiword = found[-1] >= labels.MULTIWORD
        found[-1] = labels.MULTIWORD_SENTENCE if is_multiword else labels.SENTENCE
        return found

    def _run(self, units: NDArray[np.int32], features: NDArray[np.bool_]) -> NDArray[np.uint8]:
        # Each window runs alone. Even windows of equal length affect each other in a dynamically
        # quantised model, which scales its activations over the whole batch.
        given = {
            "units": units[None].astype(np.int64),
            "features": features[None].astype(np.float32),
        }
        try:
            feed = {name: given[name] for name in self._inputs if name in given}
            scores = np.asarray(self._session.run(self._output, feed)[0])
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            raise SegmenterError(
                f"{self._path}: the model does not run on 'units' and the {features.shape[1]} "
                f"'features' that its metadata describes ({' '.join(str(error).split())}). "
                "Export it again with the 'config' and 'vocab' that it was trained with."
            ) from None
        if scores.shape[:-1] != (1, len(units)) or not 3 <= scores.shape[-1] <= labels.COUNT:
            raise SegmenterError(
                f"{self._path}: the model's output has the shape {list(scores.shape)}, not "
                f"[1, {len(units)}, {labels.COUNT}]. Use a model that scores each character."
            )
        found: NDArray[np.uint8] = scores[0].argmax(axis=-1).astype(np.uint8)
        return found


def _open_file(path: Path) -> Any:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SegmenterError(f"{path}: {error.strerror}. Give the path of an .onnx file.") from None
    try:
        return open_session(content)
    except Exception as error:
        raise SegmenterError(
            f"{path}: ONNX Runtime cannot load this ({' '.join(str(error).split())}). "
            "Give the path of a whole .onnx file."
        ) from None
