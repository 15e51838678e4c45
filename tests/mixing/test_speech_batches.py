import itertools
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

import promptmix
from promptmix.system.errors import ExperimentError

LENGTHS = {"inputs": 128, "targets": 16}
PERTURBED = "perturbations = { gain = { p = 1 }, speed = { p = 0.5 } }"


def truncate(ids, length):
    """Drops the last id that is no placeholder, until they fit."""
    kept = list(ids)
    while len(kept) > length:
        del kept[max(place for place, id_ in enumerate(kept) if id_ != 103)]
    return kept


def take(stream, count):
    return list(itertools.islice(stream, count))


def test_each_example_carries_its_own_clip_and_text_carries_none(write_speech):
    sheet = write_speech()
    rows = promptmix.load(sheet).tasks["tones_write"].dataset.source.open("train")
    examples = list(promptmix.stream("*", sheet, epochs=1))

    assert sum(example["task"].startswith("tones") for example in examples) >= 6
    for example in examples:
        clip = rows.audio(example["row"]) if example["task"].startswith("tones") else []
        np.testing.assert_array_equal(example["audio"], clip)


def test_the_choices_of_a_twin_share_their_clip(write_speech):
    stream = promptmix.stream("tones_pitch_score_eval", write_speech(settings=PERTURBED), epochs=1)
    heard = [(example["row"], example["audio"].tobytes()) for example in stream]

    assert (len(heard), len(set(heard))) == (6, 3)


def test_training_draws_every_speed_and_other_splits_only_the_normal_one(write_speech):
    sheet = write_speech((0.4,), (0.8, 1.0, 1.25))

    def lengths(split):
        return {len(x["audio"]) for x in promptmix.stream("tones_write", sheet, split, epochs=20)}

    assert lengths("train") == {8000, 6400, 5120}
    assert lengths("test") == {6400}


def test_perturbation_depends_on_seed_row_and_epoch_alone(write_speech):
    sheet = write_speech(settings=PERTURBED)

    def heard(count, **options):
        stream = pickle.loads(pickle.dumps(promptmix.stream("tones_write", sheet, **options)))
        return [example["audio"].tobytes() for example in take(stream, count)]

    whole = heard(24)
    assert len(set(whole)) == 24
    assert heard(7, start=17) == whole[17:]
    assert heard(12, shard=(1, 2)) == whole[1::2]
    assert not set(heard(24, seed=1)) & set(whole)
    assert len(set(heard(24, split="test"))) == 3


def test_batches_hold_the_streams_clips_as_whisper_features(write_speech):
    from transformers import WhisperFeatureExtractor

    sheet = write_speech(settings=PERTURBED)
    examples = list(promptmix.stream("train", sheet, epochs=1))
    options = {"batch_size": 8, "lengths": LENGTHS, "pack": False, "epochs": 1}
    stream = promptmix.batches("train", sheet, **options)
    batches = list(stream)
    features = np.concatenate([batch["input_features"] for batch in batches])
    frames = np.concatenate([batch["feature_attention_mask"] for batch in batches]).sum(axis=1)

    assert {name: x.shape for name, x in batches[-1].items()} == stream.shapes()
    assert frames.tolist() == [-(-len(x["audio"]) // 160) for x in examples] + [0] * 6
    row = int(frames.argmax())
    expected = WhisperFeatureExtractor()(examples[row]["audio"], sampling_rate=16_000)
    np.testing.assert_allclose(features[row], expected["input_features"][0], atol=1e-3)
    assert stream.counts.clips == 6
    resumed = next(promptmix.batches("train", sheet, start_step=2, shard=(1, 2), **options))
    np.testing.assert_array_equal(resumed["input_features"], batches[2]["input_features"][4:])
    past_the_end = promptmix.batches("train", sheet, start_step=3, shard=(1, 2), **options)
    assert not next(past_the_end)["feature_attention_mask"].any()


@pytest.mark.parametrize("length", [100, 101, 106])
def test_a_short_row_keeps_every_placeholder(write_speech, length):
    sheet, lengths = write_speech((0.3,), toml='cut = "end"'), {"inputs": length, "targets": 8}
    whole = next(promptmix.stream("tones_write", sheet))["inputs"]
    batch = next(promptmix.batches("tones_write", sheet, batch_size=1, lengths=lengths, pack=False))

    assert np.trim_zeros(batch["encoder_input_tokens"][0]).tolist() == truncate(whole, length)


def test_a_clip_over_30_seconds_is_cut_and_counted(write_speech):
    stream = promptmix.batches("tones_write", write_speech((31, 1)), batch_size=2, pack=False)

    assert sorted(next(stream)["feature_attention_mask"].sum(axis=1)) == [100, 3000]
    assert stream.counts.truncated_clips == 1


def test_what_would_lose_the_audio_is_refused(write_speech, cli, tmp_path):
    sheet = write_speech()
    with pytest.raises(ExperimentError, match="pack=False"):
        promptmix.batches("train", sheet, batch_size=2)
    with pytest.raises(ValueError, match="a clip takes 100 ids"):
        promptmix.batches(
            "train", sheet, batch_size=2, pack=False, lengths=LENGTHS | {"inputs": 99}
        )

    command = ("stream", "tones_write", "-e", sheet, "--examples", 3, "--out")
    assert cli(*command, tmp_path / "out.jsonl").status == 1
    assert cli(*command, tmp_path / "out.parquet").status == 0
    clips = pq.read_table(tmp_path / "out.parquet")["audio"].to_pylist()
    assert sorted(map(len, clips)) == [4800, 6400, 8000]
