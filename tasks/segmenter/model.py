"""An ONNX file that gives each character of a paragraph a label."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..system.errors import SegmenterError
from .features import encode, read_metadata

# A character's label says what ends there.
NOTHING, TOKEN, SENTENCE, MULTIWORD, MULTIWORD_SENTENCE = range(5)
LABEL_COUNT = 5
ENDS_SENTENCE = np.isin(range(LABEL_COUNT), (SENTENCE, MULTIWORD_SENTENCE))
_SHORTEST_WINDOW = 1000
_LOG_FATAL_ONLY = 4


class Model:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._session = open_session(path.read_bytes())
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            cause = getattr(error, "strerror", f"ONNX Runtime cannot load this ({_line(error)})")
            raise SegmenterError(f"{path}: {cause}. Give the path of a whole .onnx file.") from None
        self.metadata = read_metadata(path, self._session.get_modelmeta().custom_metadata_map)
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._output = [self._session.get_outputs()[0].name]
        # A test run, so that metadata that does not fit the graph fails now and not during a job.
        self.label("Test " + max(self.metadata.units, key=self.metadata.units.__getitem__))

    def label(self, paragraph: str) -> np.ndarray:
        """One label for each character. The last always ends a sentence."""
        units, features = encode(paragraph, self.metadata)
        length, window = len(paragraph), max(_SHORTEST_WINDOW, self.metadata.config.max_seqlen)
        if length < window:
            found = self._run(units, features)[:length]
        else:
            found = np.empty(length, np.uint8)
            start = 0
            while start < length:
                stop = min(start + window, length)
                found[start:stop] = self._run(units[start:stop], features[start:stop])
                ends = np.flatnonzero(ENDS_SENTENCE[found[start:stop]])
                start = start + int(ends[-1]) + 1 if len(ends) and stop < length else stop
        found[-1] = MULTIWORD_SENTENCE if found[-1] >= MULTIWORD else SENTENCE
        return found

    def _run(self, units: np.ndarray, features: np.ndarray) -> np.ndarray:
        # Each window runs alone. Even windows of equal length affect each other in a dynamically
        # quantised model, which scales its activations over the whole batch.
        given = {
            "units": units[None].astype(np.int64),
            "features": features[None].astype(np.float32),
        }
        try:
            feed = {name: given[name] for name in self._inputs if name in given}
            scores = np.asarray(self._session.run(self._output, feed)[0])
        except Exception as error:
            raise SegmenterError(
                f"{self._path}: the model does not run on 'units' and the {features.shape[1]} "
                f"'features' that its metadata describes ({_line(error)}). "
                "Export it again with the 'config' and 'vocab' that it was trained with."
            ) from None
        if scores.shape[:-1] != (1, len(units)) or not 3 <= scores.shape[-1] <= LABEL_COUNT:
            raise SegmenterError(
                f"{self._path}: the model's output has the shape {list(scores.shape)}, not "
                f"[1, {len(units)}, {LABEL_COUNT}]. Use a model that scores each character."
            )
        return np.asarray(scores[0].argmax(axis=-1), np.uint8)


def _line(error: Exception) -> str:
    return " ".join(str(error).split())


def open_session(model: bytes) -> Any:
    """A quiet `InferenceSession` on one CPU thread."""
    # Official builds report their use to Microsoft, unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Callers spread their work over processes, and a pool of threads does not survive a fork.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _LOG_FATAL_ONLY
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
