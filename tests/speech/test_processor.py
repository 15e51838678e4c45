import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.speech import SpeechProcessor
from promptmix.speech.features import log_mel, normalize_waveform, pad_features
from promptmix.system.errors import VocabularyError
from promptmix.vocabulary import VocabularySpec, load_encoder
from promptmix.vocabulary.trim import Trim


@pytest.fixture
def encoder(sample_vocabulary):
    return load_encoder(VocabularySpec.from_file(sample_vocabulary, shift=103))


@pytest.fixture
def processor(encoder):
    return SpeechProcessor(encoder)


def test_a_marker_becomes_100_placeholders_beside_its_features(processor, encoder, tone):
    batch = processor(["Say <SpeechHere> again", "<SpeechHere>"], [tone(1), tone(31)])

    first = encoder.encode("Say") + [103] * 100 + encoder.encode("again")
    assert batch["input_ids"].tolist() == [first, [103] * 100 + [0] * (len(first) - 100)]
    assert batch["attention_mask"].sum(axis=1).tolist() == [len(first), 100]
    assert batch["input_features"].shape == (2, 80, 3000)
    assert batch["feature_attention_mask"].sum(axis=1).tolist() == [100, 3000]
    assert processor.clips_cut == 1


def test_without_audio_there_is_only_text(processor):
    batch = processor("the cat")

    assert list(batch) == ["input_ids", "attention_mask"]
    assert processor.batch_decode(batch["input_ids"]) == ["the cat"]


@pytest.mark.parametrize("default", [True, False])
def test_a_call_overrides_do_normalize(encoder, tone, default):
    processor = SpeechProcessor(encoder, do_normalize=default)

    for asked in (None, True, False):
        normalized = default if asked is None else asked
        expected, _ = pad_features([log_mel(normalize_waveform(tone()) if normalized else tone())])
        batch = processor("<SpeechHere>", tone(), do_normalize=asked)
        assert np.array_equal(batch["input_features"], expected)


def test_a_call_overrides_the_marker_and_the_time_limit(processor, encoder, tone):
    clips = np.stack([tone(), tone()])
    batch = processor("@@<SpeechHere>", clips, speech_signature="@", time_duration_limit=0.5)

    assert batch["input_ids"].tolist() == [[103] * 200 + encoder.encode("<SpeechHere>")]
    assert batch["feature_attention_mask"].sum(axis=1).tolist() == [50, 50]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "<SpeechHere>" * 2}, "has 2 of the marker .* are 1 clip"),
        ({"text": "no marker"}, "has 0 of the marker"),
        ({"audios": []}, "are 0 clip"),
        ({"text": None}, "text must be"),
        ({"text": [1]}, "text must be"),
        ({"sampling_rate": 8000}, "need 16000"),
        ({"audios": [np.zeros((80, 2))]}, "Clip 1 is not a 1-D array"),
        ({"audios": ["a.wav"]}, "Clip 1 is not a 1-D array"),
        ({"max_length": 99}, "cannot hold 1 run"),
        ({"padding": "max_length"}, "with a max_length"),
    ],
)
def test_bad_calls_are_refused(processor, arguments, message):
    with pytest.raises(ValueError, match=message):
        processor(**{"text": "<SpeechHere>", "audios": np.zeros(80)} | arguments)


def test_a_vocabulary_without_reserved_ids_is_refused(sample_vocabulary):
    with pytest.raises(VocabularyError, match="reserves no id for speech"):
        SpeechProcessor(sample_vocabulary)


def test_a_hugging_face_tokenizer(tiny_t5, tone):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_t5, padding_side="left")
    with pytest.raises(VocabularyError, match="no token <SpeechHere>"):
        SpeechProcessor(tokenizer)
    tokenizer.add_tokens(["<SpeechHere>"], special_tokens=True)
    processor = SpeechProcessor(tokenizer, fixed_speech_embeds_length=2)
    own, words = len(tokenizer) - 1, tokenizer.encode("the cat", add_special_tokens=False)

    batch = processor(["<SpeechHere>the cat", "the cat"], tone(), return_tensors="pt")

    assert batch["input_ids"].tolist() == [[own, own, *words], [0, 0, *words]]
    assert processor.decode(batch["input_ids"][0], skip_special_tokens=True) == "the cat"
    assert own not in processor("<SpeechHere>", speech_signature="@")["input_ids"]
    with pytest.raises(ValueError, match="Ordinary text encodes to the placeholder"):
        SpeechProcessor(tokenizer, speech_token_index=words[0])("the cat")


@given(st.lists(st.sampled_from([[7], [8], [103] * 3])), st.integers(0, 10))
def test_truncation_cuts_only_the_end_of_the_text(parts, room):
    ids = [id_ for part in parts for id_ in part]
    kept = Trim(room, 0, spared=103)(np.array(ids, int)).tolist()

    assert kept.count(103) == ids.count(103)
    assert [id_ for id_ in kept if id_ != 103] == [id_ for id_ in ids if id_ != 103][:room]


def test_a_text_only_command_imports_nothing_of_the_extra():
    code = (
        "import sys, promptmix.evaluation.model_run, promptmix.speech.markers;"
        "next(iter(promptmix.stream('*', 'sample'))); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"anyascii", "inflect", "jiwer", "soundfile", "soxr"} & set(modules)
