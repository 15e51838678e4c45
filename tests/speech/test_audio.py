import numpy as np
import pytest
from pytest import approx

from promptmix.speech.audio import load_audio, trim
from promptmix.system.errors import SourceError


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_every_format_and_rate_gives_the_same_tone(write_audio, tone, suffix, rate):
    samples = load_audio(write_audio(f"a.{suffix}", tone(1, rate), rate), duration=1)

    assert (samples.dtype, samples.shape) == (np.float32, (16_000,))
    assert samples[2000:-2000] == approx(tone()[2000:-2000], abs=0.1 if suffix == "mp3" else 1e-3)


def test_stereo_is_averaged_over_channels_not_time(write_audio, tone):
    path = write_audio("a.wav", np.stack([tone(), np.zeros(16_000)], axis=1), subtype="FLOAT")

    assert np.array_equal(load_audio(path), tone() / 2)


def test_duration_is_read_from_the_offset(write_audio):
    ramp = np.linspace(0, 1, 16_000, dtype=np.float32)
    path = write_audio("a.wav", ramp, subtype="FLOAT")

    assert np.array_equal(load_audio(path, 0.25, 0.5), ramp[4000:12_000])
    assert np.array_equal(load_audio(path, 0.25, 0.76), ramp[4000:])
    with pytest.raises(SourceError, match=r"a\.wav: the audio ends at 1\.00 s.* up to 3\.00 s"):
        load_audio(path, 0.5, 2.5)


def test_only_ends_60_db_down_are_trimmed(write_audio, tone):
    def between(level):
        return np.concatenate([tone() * level, tone(), np.zeros(16_000), tone(), tone() * level])

    quiet = write_audio("a.wav", between(10 ** (-63 / 20)), subtype="FLOAT")

    # Up to a frame of 2,048 samples is kept beyond each end.
    assert 48_000 <= len(load_audio(quiet, trim_silence=True)) <= 48_000 + 4096
    assert len(trim(between(10 ** (-55 / 20)))) == 80_000


def test_pure_silence_stays_whole(write_audio):
    samples = load_audio(write_audio("a.flac", np.zeros(800)), trim_silence=True)

    assert samples.tolist() == [0] * 800


def test_a_missing_or_corrupt_file_is_named(tmp_path, write_audio):
    noise = np.random.default_rng(0).uniform(-1, 1, 64_000)
    for name in ("cut.flac", "cut.mp3", "cut.wav"):
        path = write_audio(name, noise)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "text.wav").write_text("not audio")
    write_audio("nan.wav", noise * np.nan, subtype="FLOAT")

    for name in ("missing.wav", "text.wav", "cut.flac", "cut.mp3", "cut.wav", "nan.wav"):
        with pytest.raises(SourceError, match=f"{name}: "):
            load_audio(tmp_path / name, duration=4)


@pytest.mark.parametrize(("name", "subtype"), [("a.mp3", None), ("gsm.wav", "GSM610")])
def test_a_clip_is_that_part_of_the_whole_where_seeking_is_rough(write_audio, tone, name, subtype):
    path = write_audio(name, tone(3, hertz=283), subtype=subtype)

    assert np.allclose(load_audio(path, 1.5, 1), load_audio(path)[24_000:40_000], atol=1e-4)


def test_audio_of_unknown_rate_or_length_is_refused(tmp_path, write_audio, tone):
    (tmp_path / "a.raw").write_bytes(bytes(8000))
    flac = write_audio("piped.flac", tone()).read_bytes()
    # An encoder that writes to a pipe leaves the count of samples at zero.
    (tmp_path / "piped.flac").write_bytes(flac[:22] + bytes(4) + flac[26:])

    for name, cause in {"a.raw": "it has no header", "piped.flac": "gives no length"}.items():
        with pytest.raises(SourceError, match=cause):
            load_audio(tmp_path / name)
