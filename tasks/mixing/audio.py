"""The clip at each position of a mixture, as training hears it."""

import numpy as np

from ..randomness import derive_key
from ..speech.options import SAMPLE_RATE
from ..speech.perturbation import perturb
from .member import Member
from .order import MixtureOrder


def clips_at(order: MixtureOrder, positions: range) -> list[np.ndarray]:
    """Float32 samples at 16 kHz for each position, and none for a text example."""
    clips = [np.zeros(0, np.float32) for _ in positions]
    epochs = order.epochs(positions)
    for member, places, indices in order.by_member(positions):
        if member.task.is_speech:
            rows = member.take(indices, ["row"])["row"].to_pylist()
            for place, row in zip(places.tolist(), rows, strict=True):
                clips[place] = _clip(member, order.seed, row, int(epochs[place]))
    return clips


def _clip(member: Member, seed: int, row: int, epoch: int) -> np.ndarray:
    dataset, audio = member.task.dataset, member.prepared.audio
    assert audio
    assert dataset.source.speech
    variants = audio.variants(row)
    if member.prepared.split != "train":
        return variants[0].copy()
    draw = (seed, dataset.label, row, epoch)
    samples = variants[derive_key("variant", *draw) % len(variants)].copy()
    key = derive_key("perturbation", *draw)
    return perturb(samples, SAMPLE_RATE, dataset.source.speech.perturbations, key)
