"""Audio files to mono samples, and changes to those."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..system.errors import SourceError
from ..system.extras import require_extra
from .options import SAMPLE_RATE, Perturbation, Perturbations

# Manifests round their durations, and MP3 encoders add and drop a few frames.
_SLACK_SECONDS = 0.25
# An MP3 frame borrows bits from those before it, so the first ones after a seek come out wrong.
_MP3_LEAD_IN = 2**14
_UNKNOWN_LENGTH = 2**63 - 1
_SILENCE_DB = 60
_FRAME_HOP = 512
_HOPS_PER_FRAME = 4


def load_audio(
    path: str | Path,
    offset: float = 0.0,
    duration: float | None = None,
    sample_rate: int = SAMPLE_RATE,
    trim_silence: bool = False,
) -> np.ndarray:
    """Reads an audio file as mono float32 samples. Channels are averaged.

    Args:
        path: A WAV, FLAC, Ogg or MP3 file, at any sample rate.
        offset: Where to start, in seconds.
        duration: How many seconds to read. None reads to the end.
        sample_rate: The rate to resample to, in hertz.
        trim_silence: Whether to cut ends that are 60 dB below the loudest frame.

    Raises:
        SourceError: If the file is missing, is corrupt, or ends more than 0.25 s too early.
    """
    with _opened(Path(path)) as file:
        rate = file.samplerate
        seconds = file.frames / rate
        if (offset and offset >= seconds) or offset + (duration or 0) > seconds + _SLACK_SECONDS:
            raise SourceError(
                f"{path}: the audio ends at {seconds:.2f} s, but the clip needs it up to "
                f"{offset + (duration or 0):.2f} s. Correct the offset and duration, or copy "
                "the file again."
            )
        start = round(offset * rate)
        wanted = min(round(duration * rate) if duration else file.frames, file.frames - start)
        channels = _read(file, start, wanted)
    if len(channels) < wanted - _SLACK_SECONDS * rate:
        raise _corrupt(path, "it ends early")
    if not np.isfinite(channels).all():
        raise _corrupt(path, "some samples are not numbers")
    samples = resample(channels.mean(axis=1), rate, sample_rate)
    return trim(samples) if trim_silence else samples


def audio_duration(path: Path) -> float:
    """In seconds, from the file's header."""
    with _opened(path) as file:
        return float(file.frames / file.samplerate)


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate:
        return samples
    require_extra("speech", "Resampling", "soxr")
    import soxr

    return np.asarray(soxr.resample(samples, rate, new_rate))


def trim(samples: np.ndarray) -> np.ndarray:
    """Cuts the ends that are 60 dB below the loudest frame. Pure silence stays whole."""
    if not samples.any():
        return samples
    hops = np.add.reduceat(np.square(samples, dtype=float), range(0, len(samples), _FRAME_HOP))
    # Frame n is centred on the start of hop n.
    frames = np.convolve(hops, np.ones(_HOPS_PER_FRAME))[_HOPS_PER_FRAME // 2 - 1 :][: len(hops)]
    loud = np.flatnonzero(frames > frames.max() * 10 ** (-_SILENCE_DB / 10))
    return samples[loud[0] * _FRAME_HOP : (loud[-1] + 1) * _FRAME_HOP]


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


def _read(file: Any, start: int, frames: int) -> np.ndarray:
    lead_in = min(start, _MP3_LEAD_IN) if file.format == "MP3" else 0
    if not file.seekable():  # Such as GSM in WAV.
        lead_in = start
    if start != lead_in:
        file.seek(start - lead_in)
    # In one call, because soundfile seeks after each.
    return np.asarray(file.read(lead_in + frames, dtype="float32", always_2d=True)[lead_in:])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_extra("speech", "Reading audio", "soundfile")
    import soundfile

    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise SourceError(
            f"{path}: there is no such audio file. Correct its path in the manifest, or data_dir."
        )
    if path.suffix.lower() == ".raw":
        raise _corrupt(path, "it has no header")
    try:
        with soundfile.SoundFile(path) as file:
            if file.frames == _UNKNOWN_LENGTH:
                raise _corrupt(path, "its header gives no length")
            yield file
    except soundfile.LibsndfileError as error:
        raise _corrupt(path, error.error_string.rstrip(".")) from error


def _corrupt(path: str | Path, cause: str) -> SourceError:
    return SourceError(
        f"{path}: cannot read the audio ({cause}). "
        "Copy the file again, or convert it to WAV, FLAC, Ogg or MP3."
    )
