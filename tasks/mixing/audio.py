"""The audio clip at each position of a mixture, with training's perturbations."""

from collections.abc import Sequence

import numpy as np

from ..randomness import derive_key
from ..sources.speech_rows import SpeechRows
from ..speech.audio import perturb
from ..speech.options import SAMPLE_RATE
from ..store.audio import StoredAudio, find_audio
from .order import MixtureOrder


def clips_at(order: MixtureOrder, positions: range, rows: Sequence[int]) -> list[np.ndarray]:
    """Float32 samples at 16 kHz for each position and its source row; none for a text example."""
    members, epochs = order.locate(positions)[0].tolist(), order.epochs(positions).tolist()
    clips = [np.zeros(0, np.float32) for _ in rows]
    stored: dict[int, StoredAudio | None] = {}
    for place, (member, row, epoch) in enumerate(zip(members, rows, epochs, strict=True)):
        lazy = order.members[member].lazy
        dataset = lazy.task.dataset
        if not isinstance(lazy.rows, SpeechRows):
            continue
        if member not in stored:
            stored[member] = find_audio(lazy.rows)
        variants = (stored[member] or lazy.rows).variants(row)
        if order.split != "train":
            clips[place] = variants[0].copy()
            continue
        assert dataset.source.speech
        draw = (order.seed, dataset.label, row, epoch)
        samples = variants[derive_key("variant", *draw) % len(variants)].copy()
        key = derive_key("perturbation", *draw)
        clips[place] = perturb(samples, SAMPLE_RATE, dataset.source.speech.perturbations, key)
    return clips
