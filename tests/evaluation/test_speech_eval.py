import json
import string

import numpy as np
import pytest
from pytest import approx

import promptmix
from promptmix.speech.transcripts import normalize_transcript

TEMPLATES = [
    {
        "name": "write",
        "jinja": "<SpeechHere> Transcribe this. ||| {{ transcript }}",
        "metrics": ["WER", "CER"],
    },
    {
        "name": "pick",
        "jinja": "<SpeechHere> Who speaks? ||| {{ answer_choices[0] }}",
        "answer_choices": "cat ||| dog",
    },
]


@pytest.fixture
def speech_experiment(write_experiment):
    def write(manifest):
        return write_experiment(
            sheet=f"dataset,groups,source\ntalk,eval,manifest:{manifest}\npets,eval,pets\n",
            toml="vocabulary_shift = 103",
            templates={"talk": TEMPLATES, "pets": [{"name": "say", "jinja": "Say ||| {{ text }}"}]},
        )

    return write


@pytest.fixture
def sheet(tmp_path, speech_experiment):
    import soundfile

    lines = []
    for seconds, text in ((1, "Good day, Mr. Li"), (31, "a long one")):
        soundfile.write(tmp_path / f"{seconds}.flac", np.zeros(seconds * 8000), 8000)
        lines.append(json.dumps({"audio_filepath": f"{seconds}.flac", "text": text}))
    (tmp_path / "clips.json").write_text("\n".join(lines))
    return speech_experiment("clips.json")


@pytest.fixture(scope="module")
def tiny_whisper(tmp_path_factory):
    """With random weights, and never allowed to end its answer."""
    import torch
    import transformers as hf

    folder = tmp_path_factory.mktemp("tiny_whisper")
    pieces = ["<|endoftext|>", "<|startoftranscript|>", *string.ascii_lowercase]
    hf.WhisperTokenizer({p: id_ for id_, p in enumerate(pieces)}, []).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = hf.WhisperConfig(
        vocab_size=len(pieces),
        d_model=8,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        suppress_tokens=[0],
        **{f"{name}_token_id": 0 for name in ("pad", "bos", "eos")},
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    torch.manual_seed(0)
    hf.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


def test_whisper_is_scored_counted_and_resumed(cli, sheet, tiny_whisper, tmp_path):
    command = ["eval", "talk_write", "-e", sheet, "--model", tiny_whisper, "--json"]
    command += ["--max-new-tokens", 3, "--out", tmp_path / "out"]

    (task,) = cli(*command).json["tasks"]

    assert list(task["metrics"]) == ["wer", "cer"]
    assert (task["examples"], task["truncated"], task["unfinished"]) == (2, 1, 2)
    (saved,) = (tmp_path / "out/talk_write").iterdir()
    records = [json.loads(line) for line in saved.read_text().splitlines()]
    for record in records:
        del record["checksum"]  # Or the edit below would be taken for damage.
    saved.write_text(
        "".join(json.dumps(r | {"prediction": r["references"][0]}) + "\n" for r in records)
    )
    assert cli(*command).json["tasks"] == [
        task
        | {"metrics": {"wer": 0, "cer": 0}, "errors": {"wer": 0, "cer": 0}, "standard_error": 0}
    ]


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        ("talk_write", "tiny_t5", "talk is a speech dataset, but the model reads only text"),
        ("pets_say", "tiny_whisper", "pets has no audio"),
        ("talk_pick_score_eval", "tiny_whisper", "cannot rank the choices of talk"),
    ],
)
def test_a_model_of_the_wrong_kind_is_refused(cli, sheet, request, task, model, message):
    result = cli("eval", task, "-e", sheet, "--model", request.getfixturevalue(model), "--json")

    assert result.status == 1
    assert message in result.json["failures"][0]["error"]


def test_seqio_scores_a_speech_task(seqio, sheet):
    promptmix.register(sheet)
    task = seqio.get_mixture_or_task("talk_write")
    examples = task.get_dataset(None, task.splits[0], shuffle=False).as_numpy_iterator()
    targets = [
        task.postprocess_fn(
            example["targets_pretokenized"].decode(), example=example, is_target=True
        )
        for example in examples
    ]
    predictions = [task.postprocess_fn(text) for text in ("Good day, Mr. Li!", "A long run.")]

    (metric,) = task.predict_metric_fns
    assert metric(targets, predictions) == approx({"wer": 100 / 7, "cer": 300 / 28})


@pytest.mark.slow
def test_whisper_tiny_agrees_with_a_direct_call(cli, shared, speech_experiment, tmp_path):
    import jiwer
    import soundfile
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    name, folder = "openai/whisper-tiny", shared / "data/speech"
    entries = json.loads((folder / "manifest.json").read_text())[::10]
    paths = [folder / entry["files"][0]["fname"] for entry in entries]
    references = [entry["transcript"] for entry in entries]
    records = [
        {"audio_filepath": str(p), "text": t} for p, t in zip(paths, references, strict=True)
    ]
    (tmp_path / "ten.json").write_text("\n".join(map(json.dumps, records)))

    result = cli(
        "eval", "talk_write", "-e", speech_experiment("ten.json"), "--model", name, "--json"
    )

    processor = WhisperProcessor.from_pretrained(name)
    clips = [soundfile.read(path)[0] for path in paths]
    inputs = processor(clips, sampling_rate=16_000, return_attention_mask=True, return_tensors="pt")
    ids = WhisperForConditionalGeneration.from_pretrained(name).generate(**inputs)
    heard = map(normalize_transcript, processor.batch_decode(ids, skip_special_tokens=True))
    direct = 100 * jiwer.wer(references, list(heard))
    assert 0 < direct < 40
    assert result.json["tasks"][0]["metrics"]["wer"] == approx(direct, abs=1)


@pytest.mark.parametrize("saved", [False, True])
def test_whisper_needs_no_vocabulary_of_the_experiments(
    cli, sheet, tiny_whisper, tmp_path, monkeypatch, saved
):
    (tmp_path / "broken.model").write_text("not a model")
    monkeypatch.setenv("PROMPTMIX_VOCABULARY", str(tmp_path / "broken.model"))
    command = ["eval", "-e", sheet, "talk_write", "--json"]
    out = ["--out", tmp_path / "out"] if saved else []

    [task] = cli(*command, "--model", tiny_whisper, "--max-new-tokens", 2, *out).json["tasks"]

    assert task["examples"] == 2
    if saved:
        [again] = cli(*command, "--predictions", tmp_path / "out").json["tasks"]
        assert again["metrics"] == task["metrics"]
