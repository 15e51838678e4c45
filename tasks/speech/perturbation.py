"""Changes of speed, gain and timing, for training."""

import random

import numpy as np

from .audio import resample
from .options import Perturbation, Perturbations


def perturb(
    samples: np.ndarray, sample_rate: int, perturbations: Perturbations, key: int
) -> np.ndarray:
    """The same `key` gives the same result. If no perturbation is drawn, returns `samples`."""
    generator = random.Random(int(key))
    rate, decibels, milliseconds = (
        _draw(kind, generator)
        for kind in (perturbations.speed, perturbations.gain, perturbations.shift)
    )
    if rate is not None:
        samples = resample(samples, sample_rate * rate, sample_rate)
    if decibels is not None:
        samples = samples * np.float32(10 ** (decibels / 20))
    if milliseconds is not None:
        samples = _shift(samples, round(milliseconds * sample_rate / 1000))
    return samples


def _draw(kind: Perturbation | None, generator: random.Random) -> float | None:
    # Drawn even for a kind that is off, so that turning one on leaves the others as they were.
    # Of Python's draws, only random() is promised never to change.
    chance, position = generator.random(), generator.random()
    if kind is None or chance >= kind.p:
        return None
    if kind.discrete:
        return (kind.min, 1.0, kind.max)[int(position * 3)]
    return kind.min + position * (kind.max - kind.min)


def _shift(samples: np.ndarray, earlier: int) -> np.ndarray:
    if abs(earlier) > len(samples):
        return samples
    if earlier >= 0:
        return np.pad(samples[earlier:], (0, earlier))
    return np.pad(samples[:earlier], (-earlier, 0))
