"""Whisper's log-mel features, computed for the clip but not for its padding.

Whisper pads every clip to 30 s first. All frames of that padding have one constant value, which
follows from the clip's own frames, so they are neither computed nor stored.
"""

import functools
from collections.abc import Sequence

import numpy as np

from .options import SAMPLE_RATE

MEL_BINS = 80
HOP = 160
MAX_FRAMES = 3000
MAX_SAMPLES = MAX_FRAMES * HOP
TAIL_FRAMES = 2
"""The frames after a clip's end whose windows still reach into it."""

_WINDOW = 400
_HANN = np.hanning(_WINDOW + 1)[:-1]
# Few enough for their spectra to stay in the processor's cache.
_BLOCK_FRAMES = 64
_MIN_POWER = 1e-10
# The value of digital silence, and the dynamic range kept below the peak. One unit is 40 dB.
_SILENCE = -1.5
_RANGE = 2.0


def log_mel(samples: np.ndarray, mel_bins: int = MEL_BINS) -> np.ndarray:
    """Float32 [mel_bins, frames] of the first 30 s of mono samples at 16 kHz.

    There is a frame for every 10 ms, rounded up, plus `TAIL_FRAMES`: 3,002 at most.
    """
    samples = samples[:MAX_SAMPLES]
    frames = -(-len(samples) // HOP) + TAIL_FRAMES
    computed = min(frames, MAX_FRAMES)
    signal = np.zeros(min(frames * HOP + _WINDOW, MAX_SAMPLES), np.float32)
    signal[: len(samples)] = samples
    signal = np.pad(signal, _WINDOW // 2, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(signal, _WINDOW)[::HOP][:computed]
    power = np.empty((_WINDOW // 2 + 1, computed), np.float32)
    for start in range(0, computed, _BLOCK_FRAMES):
        block = slice(start, start + _BLOCK_FRAMES)
        spectrum = np.fft.rfft(windows[block] * _HANN).astype(np.complex64)
        power[:, block] = (spectrum.real**2 + spectrum.imag**2).T

    mel = np.zeros((mel_bins, frames), np.float32)
    # Each filter spans only a few frequencies. One matrix product would multiply mostly zeros, and
    # would start many threads.
    for row, (span, weights) in zip(mel, _filters(mel_bins), strict=True):
        np.einsum("f,ft->t", weights, power[span], out=row[:computed])
    features = (np.log10(np.maximum(mel, _MIN_POWER)) + 4) / 4
    return np.asarray(np.maximum(features, padding_value(features)), np.float32)


def padding_value(features: np.ndarray) -> float:
    """The constant that Whisper has in the padding frames after these features."""
    return max(float(features.max()) - _RANGE, _SILENCE)


def pad_features(clips: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Results of `log_mel` as Whisper's float32 [B, 80, 3000], and the int32 mask [B, 3000].

    A clip of no frames, as for an example without audio, gives silence and a mask of zeros.
    """
    mel_bins = len(clips[0]) if len(clips) else MEL_BINS
    padded = np.empty((len(clips), mel_bins, MAX_FRAMES), np.float32)
    mask = np.zeros((len(clips), MAX_FRAMES), np.int32)
    for row, real, clip in zip(padded, mask, clips, strict=True):
        frames = clip.shape[1]
        row[:, :frames] = clip[:, :MAX_FRAMES]
        row[:, frames:] = padding_value(clip) if frames else _SILENCE
        real[: max(frames - TAIL_FRAMES, 0)] = 1
    return padded, mask


def clip_features(clips: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """As `pad_features`, from samples. An empty clip stands for an example without audio."""
    nothing = np.zeros((MEL_BINS, 0), np.float32)
    return pad_features([log_mel(clip) if len(clip) else nothing for clip in clips])


def normalize_waveform(samples: np.ndarray) -> np.ndarray:
    """The first 30 s with zero mean and unit variance, as Whisper's `do_normalize` makes them."""
    samples = samples[:MAX_SAMPLES]
    if not len(samples):
        return samples
    return np.asarray((samples - samples.mean()) / np.sqrt(samples.var() + 1e-7))


@functools.cache
def _filters(mel_bins: int) -> list[tuple[slice, np.ndarray]]:
    """Triangles of equal area on Slaney's mel scale: each one's frequencies and their weights."""
    # The scale is linear up to 1 kHz, which is 15 mel, and logarithmic from there.
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) / step, mel_bins + 2)
    corners = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(step * (mels - 15)))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)
    filters = []
    for low, peak, high in np.lib.stride_tricks.sliding_window_view(corners, 3):
        span = slice(*np.searchsorted(hertz, [low, high]))
        weights = np.interp(hertz[span], [low, peak, high], [0, 2 / (high - low), 0])
        filters.append((span, weights.astype(np.float32)))
    return filters
