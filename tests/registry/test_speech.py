import subprocess
import sys

import numpy as np
import pytest

import promptmix

LENGTHS = {"inputs": 128, "targets": 16}


def truncate(ids, length):
    """Drops the last id that is no placeholder, until they fit."""
    kept = list(ids)
    while len(kept) > length:
        del kept[max(place for place, id_ in enumerate(kept) if id_ != 103)]
    return kept


def read(seqio, name, lengths=None, **options):
    dataset = seqio.get_mixture_or_task(name).get_dataset(lengths, shuffle=False, **options)
    return list(dataset.as_numpy_iterator())


def one_batch(seqio, use_cached):
    converter = promptmix.SpeechFeatureConverter()
    options = {"use_cached": use_cached, "seed": 0, "batch_size": 16, "num_epochs": None}
    return next(seqio.get_dataset("train", LENGTHS, converter, **options).as_numpy_iterator())


def as_rows(batch):
    count = len(batch["input_features"])
    assert set(batch["feature_attention_mask"].any(axis=1)) == {True, False}
    return {hash(tuple(batch[key][row].tobytes() for key in sorted(batch))) for row in range(count)}


def streamed(sheet):
    """All 26 examples of the mixture, in one batch."""
    options = {"batch_size": 26, "lengths": LENGTHS, "pack": False, "epochs": 1}
    return promptmix.batches("train", sheet, **options)


def test_tasks_and_twins_give_waveforms_and_text_gives_none(write_speech, seqio):
    experiment = promptmix.register(write_speech((0.3, 31), toml='cut = "end"'))
    rows = experiment.tasks["tones_write"].dataset.source.open("train")
    examples = read(seqio, "tones_write")

    np.testing.assert_array_equal(examples[0]["audio"], rows.audio(0))
    np.testing.assert_array_equal(examples[1]["audio"], rows.audio(1)[:480_000])
    twins = read(seqio, "tones_pitch_score_eval")
    assert [len(example["audio"]) for example in twins] == [4800, 4800, 480_000, 480_000]
    assert read(seqio, "pets_say")[0]["audio"].shape == (0,)
    for length in (100, 101, 106):
        cut = read(seqio, "tones_write", {"inputs": length, "targets": 4})[0]
        assert cut["inputs"].tolist() == truncate(examples[0]["inputs"], length)


@pytest.mark.slow
def test_a_mixture_gives_the_streams_rows_with_and_without_a_cache(
    write_speech, seqio, cli, tmp_path
):
    sheet = write_speech()
    promptmix.register(sheet)
    expected = as_rows(next(promptmix.tf_dataset(streamed(sheet)).as_numpy_iterator()))
    assert as_rows(one_batch(seqio, use_cached=False)) < expected

    assert cli("cache", "train", "-e", sheet, "--out", tmp_path / "out", "--workers", 1).status == 0
    seqio.set_global_cache_dirs([str(tmp_path / "out")])
    assert as_rows(one_batch(seqio, use_cached=True)) < expected


@pytest.mark.slow
@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_seqios_evaluator_scores_transcripts(write_speech, seqio, lengths):
    template = {"name": "write", "jinja": "<SpeechHere> ||| {{ transcript }}", "metrics": ["WER"]}
    promptmix.register(write_speech(templates=[template]))
    converter = promptmix.SpeechFeatureConverter()
    evaluator = seqio.Evaluator("tones_write", converter, "test", sequence_length=lengths)

    def predict(dataset, **unused):
        return [(n, x["decoder_target_tokens"]) for n, x in dataset.as_numpy_iterator()]

    scores, _ = evaluator.evaluate(compute_metrics=True, step=0, predict_fn=predict)
    assert scores.result()["tones_write"]["wer"] == 0


@pytest.mark.slow
def test_a_converter_that_would_lose_the_audio_is_warned_of(write_speech):
    """In a process of its own, since the warning comes once and other tests leave converters."""
    code = f"""
import logging, sys, promptmix, seqio
logging.getLogger("promptmix").addHandler(logging.StreamHandler(sys.stdout))
promptmix.register(sys.argv[1])
task, lengths = seqio.TaskRegistry.get("tones_write"), {LENGTHS}
seqio.get_dataset("pets_say", lengths, seqio.EncDecFeatureConverter())
task.get_dataset(None)
task.get_dataset(lengths | dict(audio=480_000))
converter = promptmix.SpeechFeatureConverter()
seqio.get_dataset("train", lengths, converter)
del converter
print("now without")
for _ in range(2):
    seqio.get_dataset("train", lengths, seqio.EncDecFeatureConverter())
"""
    printed = subprocess.check_output([sys.executable, "-c", code, write_speech()], text=True)
    parts = printed.split("now without")
    assert [part.count("leave its audio out") for part in parts] == [0, 1]


def test_t5s_launcher_refuses_audio(write_speech, seqio):
    from promptmix.registry.t5_mesh import check_mixture

    promptmix.register(write_speech())
    with pytest.raises(promptmix.PromptmixError, match="take no audio"):
        check_mixture("train", "train")


def test_examples_reach_tf_data_with_their_audio(write_speech):
    dataset = promptmix.tf_dataset(promptmix.stream("train", write_speech(), epochs=1))

    assert {len(x["audio"]) for x in dataset.as_numpy_iterator()} == {0, 4800, 6400, 8000}


@pytest.mark.slow
def test_a_model_learns_from_the_stock_tools_cache(write_speech, seqio, stock_cache):
    import torch
    from transformers import T5Config, T5ForConditionalGeneration, WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    sheet = write_speech()
    seqio.set_global_cache_dirs([str(stock_cache(sheet, "--min_shards=1"))])
    promptmix.register(sheet)
    cached = one_batch(seqio, use_cached=True)
    assert as_rows(cached) < as_rows(next(streamed(sheet)))
    assert len(read(seqio, "tones_pitch_score_eval", use_cached=True)) == 6

    torch.manual_seed(0)
    sizes = {"encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 8}
    whisper, projection = (
        WhisperEncoder(WhisperConfig(d_model=8, **sizes)),
        torch.nn.Linear(120, 16),
    )
    size = seqio.get_mixture_or_task("train").output_features["inputs"].vocabulary.vocab_size
    t5 = T5ForConditionalGeneration(
        T5Config(vocab_size=size, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    )
    model = torch.nn.ModuleList([whisper, projection, t5]).eval()
    batch = {name: torch.tensor(values) for name, values in cached.items()}
    ids, has_clip = batch["encoder_input_tokens"], batch["feature_attention_mask"].any(dim=1)
    assert (ids == 103).sum(dim=1).tolist() == (100 * has_clip).tolist()

    def loss():
        frames = whisper(batch["input_features"][has_clip]).last_hidden_state
        clips = projection(frames.reshape(-1, 100, 15 * 8))
        embeddings = t5.shared(ids).masked_scatter((ids == 103)[..., None], clips)
        labels = batch["decoder_target_tokens"].long()
        return t5(
            inputs_embeds=embeddings,
            attention_mask=ids != 0,
            decoder_input_ids=batch["decoder_input_tokens"],
            labels=labels.masked_fill(batch["decoder_loss_weights"] == 0, -100),
        ).loss

    before = loss()
    before.backward()
    torch.optim.SGD(model.parameters(), lr=0.01).step()
    assert whisper.conv1.weight.grad.abs().sum() > 0
    assert loss() < before
