"""The audio clip at each position of a mixture, with training's perturbations."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ..outputs.store.contents import Clips
from ..outputs.store.stored_split import find_stored
from ..randomness import derive_key
from ..sources.speech_rows import SpeechRows
from ..speech.audio import perturb
from ..speech.options import SAMPLE_RATE
from .order import MixtureOrder


def clips_at(
    order: MixtureOrder, positions: range, rows: Sequence[int], perturbed: bool = True
) -> list[np.ndarray]:
    """Float32 samples at 16 kHz for each position and its source row; none for a text example."""
    members, epochs = order.locate(positions)[0].tolist(), order.epochs(positions).tolist()
    clips, find = [], cache(find_stored)
    for member, row, epoch in zip(members, rows, epochs, strict=True):
        lazy = order.members[member].lazy
        dataset = lazy.task.dataset
        if not isinstance(lazy.rows, SpeechRows):
            clips.append(np.zeros(0, np.float32))
            continue
        source = find(lazy, Clips) or lazy.rows
        if order.split != "train" or not perturbed:
            clips.append(source.audio(row).copy())
            continue
        assert dataset.source.speech
        variants = source.variants(row)
        draw = (order.seed, dataset.label, row, epoch)
        samples = variants[derive_key("variant", *draw) % len(variants)].copy()
        key = derive_key("perturbation", *draw)
        clips.append(perturb(samples, SAMPLE_RATE, dataset.source.speech.perturbations, key))
    return clips
