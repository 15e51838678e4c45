"""Batches with Whisper's features beside the tokens."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..examples.speech import check_room
from ..speech.features import MAX_FRAMES, MAX_SAMPLES, MEL_BINS, log_mel, pad_features
from ..speech.markers import PLACEHOLDER_ID, PLACEHOLDER_LENGTH
from .audio import clips_at
from .batches import T0_LENGTHS, BatchCounts, BatchStream
from .order import MixtureOrder
from .reader import Item

FEATURES_SHAPE = (MEL_BINS, MAX_FRAMES)
_NO_FRAMES = np.zeros((MEL_BINS, 0), np.float32)


@dataclass
class SpeechBatchCounts(BatchCounts):
    clips: int = 0
    # Clips of which only the first 30 s were kept.
    truncated_clips: int = 0


class SpeechBatchStream(BatchStream):
    """A row is one example. That of a text task has the features of silence and a mask of 0."""

    counts: SpeechBatchCounts
    _carries_audio = True

    def __init__(
        self,
        order: MixtureOrder,
        batch_size: int,
        lengths: Mapping[str, int] = T0_LENGTHS,
        pack: bool = False,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        super().__init__(order, batch_size, lengths, pack, start_step, shard)
        check_room(lengths["inputs"])
        self.counts = SpeechBatchCounts()

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return super().shapes() | {
            "input_features": (self._own_rows, *FEATURES_SHAPE),
            "feature_attention_mask": (self._own_rows, MAX_FRAMES),
        }

    def item(self, number: int) -> Item:
        batch, first = super().item(number), self._first_row(number)
        stop = first + self._own_rows
        positions = range(first, min(stop, self.order.length or stop))
        mels = [_NO_FRAMES] * self._own_rows
        members = self.order.locate(positions)[0]
        for row, clip in enumerate(clips_at(self.order, positions)):
            if self.order.members[members[row]].task.is_speech:
                mels[row] = log_mel(clip)
                _restore_placeholders(batch["encoder_input_tokens"][row])
                self.counts.clips += 1
                self.counts.truncated_clips += len(clip) > MAX_SAMPLES
        features, masks = pad_features(mels)
        return batch | {"input_features": features, "feature_attention_mask": masks}


def padded_features(clip: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features of a clip's first 30 s, and their mask."""
    features, masks = pad_features([log_mel(clip) if len(clip) else _NO_FRAMES])
    return features[0], masks[0]


def _restore_placeholders(ids: np.ndarray) -> None:
    """Where the row's end cut the run of placeholders, the text before it gives way."""
    if np.count_nonzero(ids == PLACEHOLDER_ID) < PLACEHOLDER_LENGTH:
        ids[-PLACEHOLDER_LENGTH:] = PLACEHOLDER_ID
