"""Batches with Whisper's features beside the tokens."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..examples.speech import check_room
from ..experiment.specs import refuse_speech
from ..speech.features import MAX_FRAMES, MAX_SAMPLES, MEL_BINS, log_mel, pad_features
from .audio import clips_at
from .layouts import BatchCounts, EncoderDecoderLayout, Placed
from .reader import Item

FEATURES_SHAPE = (MEL_BINS, MAX_FRAMES)
_NO_FRAMES = np.zeros((MEL_BINS, 0), np.float32)


@dataclass
class SpeechBatchCounts(BatchCounts):
    clips: int = 0
    # Clips of which only the first 30 s were kept.
    truncated_clips: int = 0


class SpeechLayout(EncoderDecoderLayout):
    """One example per row. A text example gets the features of silence and a mask of 0."""

    columns = ("inputs", "targets", "row")
    counts_type = SpeechBatchCounts

    def check(self, lengths: Mapping[str, int]) -> None:
        if self._pack:
            tasks = (member.task for member in self._order.members)
            refuse_speech(tasks, "a packed batch", "Use promptmix.batches(..., pack=False)")
        check_room(lengths["inputs"])

    def shapes(self, rows: int, widths: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        return super().shapes(rows, widths) | {
            "input_features": (rows, *FEATURES_SHAPE),
            "feature_attention_mask": (rows, MAX_FRAMES),
        }

    def batch(self, rows: Placed, widths: Mapping[str, int]) -> tuple[Item, BatchCounts]:
        batch, counts = super().batch(rows, widths)
        assert isinstance(counts, SpeechBatchCounts)
        mels, order = [_NO_FRAMES] * len(rows.per_row), self._order
        members = order.locate(rows.numbers)[0]
        for row, clip in enumerate(clips_at(order, rows.numbers, rows.examples["row"].to_pylist())):
            if order.members[members[row]].task.is_speech:
                mels[row] = log_mel(clip)
                counts.clips += 1
                counts.truncated_clips += len(clip) > MAX_SAMPLES
        features, masks = pad_features(mels)
        return batch | {"input_features": features, "feature_attention_mask": masks}, counts


def padded_features(clip: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features of a clip's first 30 s, and their mask."""
    features, masks = pad_features([log_mel(clip) if len(clip) else _NO_FRAMES])
    return features[0], masks[0]
