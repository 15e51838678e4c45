import json
import math
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf

from promptmix import PromptmixError
from promptmix.models.backend import ModelOptions, Query
from promptmix.models.loading import load_model
from promptmix.training.model import Weights
from promptmix.training.t5 import T5Model
from promptmix.vocabulary import VocabularySpec, load_encoder

INPUTS, TARGETS = "The food was <extra_id_0> and <extra_id_99> ☃", "<extra_id_0> good"


@pytest.fixture
def shifted(sample_vocabulary):
    return load_encoder(VocabularySpec.from_file(sample_vocabulary, 103))


@pytest.fixture
def write_t5(tmp_path, sample_vocabulary):
    def write(spare_rows=28, tied=True):
        folder = tmp_path / "plain"
        folder.mkdir()
        shutil.copy(sample_vocabulary, folder)
        tokenizer = hf.T5Tokenizer.from_pretrained(folder, extra_ids=100)
        tokenizer.save_pretrained(folder)
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        sizes["vocab_size"] = len(tokenizer) + spare_rows
        torch.manual_seed(0)
        config = hf.T5Config(decoder_start_token_id=0, tie_word_embeddings=tied, **sizes)
        model = hf.T5ForConditionalGeneration(config)
        if not tied:
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
        model.save_pretrained(folder)
        return str(folder)

    return write


def loss(name):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(name)
    return model(**tokenizer(INPUTS, text_target=TARGETS, return_tensors="pt")).loss.item()


def check_shift(plain, encoder, folder, within=1e-3):
    T5Model(Weights(plain), encoder, 0.0).save(folder)

    assert loss(folder) == pytest.approx(loss(plain), abs=within)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(INPUTS).input_ids
    assert ids == [*encoder.encode(INPUTS), 1]
    assert {2, 101, 105} <= set(ids)
    scores = []
    for name in (plain, folder):
        model = load_model(str(name), ModelOptions())
        context, *choices = map(model.tokenizer.encode, ["The food was", "good", "very bad"])
        choices = tuple((*ids, 1) for ids in choices)
        room = max(map(len, choices))
        scores += model.score([Query(tuple(context), room, choices)], lambda count: None)
    assert scores[1] == pytest.approx(scores[0], abs=room * within)


@pytest.mark.parametrize(("spare_rows", "tied"), [(28, True), (28, False), (0, True), (0, False)])
def test_the_shift_keeps_the_loss(write_t5, shifted, tmp_path, spare_rows, tied):
    # Three added rows take at most three average shares of each token's probability.
    within = 1e-5 if spare_rows else math.log1p(3 / (shifted.vocab_size - 3))
    check_shift(write_t5(spare_rows, tied), shifted, tmp_path / "shifted", within)

    model = hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "shifted")
    assert (model.lm_head.weight is model.shared.weight) == tied
    assert len(model.shared.weight) == shifted.vocab_size + max(0, spare_rows - 3)


@pytest.mark.slow
def test_the_shift_keeps_the_loss_of_t5_small(shared, tmp_path):
    encoder = load_encoder(VocabularySpec.parse("t5-shifted", Path()))
    check_shift("google-t5/t5-small", encoder, tmp_path)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_shifted_model_is_not_shifted_again(write_t5, shifted, tmp_path, recorded):
    first = T5Model(Weights(write_t5()), shifted, 0.0)
    first.save(tmp_path / "shifted")
    if not recorded:
        (tmp_path / "shifted/vocabulary.json").unlink()

    again = T5Model(Weights(str(tmp_path / "shifted")), shifted, 0.0)
    assert torch.equal(again.model.shared.weight, first.model.shared.weight)


def test_a_record_of_another_vocabulary_is_refused(write_t5, shifted, sample_vocabulary, tmp_path):
    T5Model(Weights(write_t5()), shifted, 0.0).save(tmp_path / "shifted")
    plain = load_encoder(VocabularySpec.from_file(sample_vocabulary))

    with pytest.raises(PromptmixError, match=r"with the vocabulary spiece.model \(shift 103\)"):
        T5Model(Weights(str(tmp_path / "shifted")), plain, 0.0)


def test_a_record_that_is_not_of_its_model_file_is_refused(write_t5, shifted, tmp_path):
    T5Model(Weights(write_t5()), shifted, 0.0).save(tmp_path / "shifted")
    record = tmp_path / "shifted/vocabulary.json"
    record.write_text(record.read_text().replace('"shift": 103', '"shift": 0'))

    with pytest.raises(PromptmixError, match="is not the vocabulary that"):
        load_model(str(tmp_path / "shifted"), ModelOptions())


def test_a_tokenizer_of_another_vocabulary_is_refused(write_t5, shifted):
    folder = write_t5()
    hf.T5Tokenizer().save_pretrained(folder)

    with pytest.raises(PromptmixError, match=r"does not match .* PROMPTMIX_VOCABULARY=t5 "):
        T5Model(Weights(folder), shifted, 0.0)


def test_only_the_t5_family_is_trained(shifted, tmp_path):
    hf.BartConfig().save_pretrained(tmp_path)

    with pytest.raises(PromptmixError, match=r"a bart model, and of .* only the T5"):
        T5Model(Weights(str(tmp_path)), shifted, 0.0)


@pytest.mark.parametrize("tied", [True, False])
def test_a_saved_model_says_whether_it_is_tied_and_is_as_readable_as_its_config(
    write_t5, shifted, tmp_path, tied
):
    T5Model(Weights(write_t5(tied=tied)), shifted, 0.0).save(tmp_path / "saved")
    config, weights = tmp_path / "saved/config.json", tmp_path / "saved/model.safetensors"

    assert json.loads(config.read_text())["tie_word_embeddings"] == tied
    assert weights.stat().st_mode == config.stat().st_mode
