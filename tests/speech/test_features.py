import numpy as np
import pytest

from promptmix.speech.audio import load_audio
from promptmix.speech.features import log_mel, normalize_waveform, pad_features
from promptmix.speech.manifest import read_manifests


def assert_like_whisper(clip, mel_bins=80, normalize=False):
    from transformers import WhisperFeatureExtractor

    expected = WhisperFeatureExtractor(mel_bins)(
        clip, sampling_rate=16_000, return_attention_mask=True, do_normalize=normalize
    )
    ours = log_mel(normalize_waveform(clip) if normalize else clip, mel_bins)
    features, mask = pad_features([ours])

    assert (features.dtype, features.shape) == (np.float32, (1, mel_bins, 3000))
    assert np.abs(features - expected["input_features"]).max() < 1e-4
    assert np.array_equal(mask, expected["attention_mask"])


def noise(samples):
    return np.random.default_rng(0).uniform(-0.3, 0.5, samples).astype(np.float32)


@pytest.mark.parametrize("samples", [1, 160, 161, 16_121, 479_600, 479_839, 480_000, 500_000])
def test_any_length_equals_whisper(samples):
    assert_like_whisper(noise(samples))


def test_silence_normalising_and_128_bins_equal_whisper():
    assert_like_whisper(np.zeros(8000, np.float32), normalize=True)
    assert_like_whisper(noise(8000) * 1e-4)
    assert_like_whisper(noise(500_000), normalize=True)
    assert_like_whisper(noise(8000), mel_bins=128)


def test_padding_is_not_kept():
    assert log_mel(noise(16_000)).shape == (80, 102)
    assert pad_features([np.zeros((80, 0), np.float32)])[1].sum() == 0


@pytest.mark.parametrize("step", [20, pytest.param(1, marks=pytest.mark.slow)])
def test_real_clips_equal_whisper(shared, step):
    for entry in read_manifests([shared / "data/speech/manifest.json"]).entries[::step]:
        assert_like_whisper(load_audio(entry.variant().path))
