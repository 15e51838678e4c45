import json
import shutil

import pytest

from promptmix.models.input_eos import decide_input_eos
from promptmix.models.records import VOCABULARY_FILE, record_vocabulary
from promptmix.vocabulary import VocabularySpec, load_encoder


def decide(model, chosen=None, configured=None, t0_preset=False):
    return decide_input_eos(str(model), chosen=chosen, configured=configured, t0_preset=t0_preset)


@pytest.fixture
def checkpoint(tiny_t5, sample_vocabulary, tmp_path):
    folder = shutil.copytree(tiny_t5, tmp_path / "trained")
    record_vocabulary(load_encoder(VocabularySpec(sample_vocabulary)), folder, input_eos=True)
    return folder


def test_the_flag_then_the_toml_file_then_the_preset_then_the_tokenizer(tiny_t5):
    assert decide(tiny_t5)
    assert not decide(tiny_t5, t0_preset=True)
    assert decide(tiny_t5, configured=True, t0_preset=True)
    assert not decide(tiny_t5, configured=False)
    assert not decide(tiny_t5, chosen=False, configured=True)


def test_a_checkpoints_record_yields_only_to_the_flag(checkpoint):
    assert decide(checkpoint, configured=False, t0_preset=True)
    assert not decide(checkpoint, chosen=False)


def test_an_older_checkpoint_has_no_eos(checkpoint):
    record = json.loads((checkpoint / VOCABULARY_FILE).read_text())
    del record["input_eos"]
    (checkpoint / VOCABULARY_FILE).write_text(json.dumps(record))

    assert not decide(checkpoint, configured=True)


def test_t0_has_no_eos_whatever_its_tokenizer_adds(tiny_t5, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("bigscience/T0_3B", "hub/models--bigscience--T0pp/snapshots/abc"):
        shutil.copytree(tiny_t5, name)
        assert not decide(name)
        assert decide(name, configured=True)


def test_a_decoder_only_model_never_has_one(tiny_chat):
    assert not decide(tiny_chat, chosen=True)
