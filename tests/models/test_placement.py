"""Shared prefixes, adapters and models whose weights are not on one device."""

import json

import pytest
import torch

from promptmix.models.backend import ModelOptions
from promptmix.models.loading import load_model, model_fingerprint
from promptmix.models.records import record_format
from promptmix.system.errors import ModelError
from promptmix.vocabulary import ModelSpec

# The last has more padding than the prefix has tokens.
INPUTS = [f"they all begin {end}" for end in ("a", "with this", "with these very many more words")]
CHOICES = [["yes", "no"]] * 3


def scores(model, inputs=INPUTS):
    return [score for each in model.rank(inputs, CHOICES[: len(inputs)]) for score in each]


def test_a_shared_start_changes_no_score_or_answer(wrap, family):
    model = wrap(family, new_tokens=4)
    # One that is shorter than a sliding window, too.
    for inputs in (INPUTS, [text[11:] for text in INPUTS]):
        alone = [score for text in inputs for score in scores(model, [text])]
        assert scores(model, inputs) == pytest.approx(alone, abs=1e-3)
    assert model.generate(INPUTS) == [model.generate([text])[0] for text in INPUTS]


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_a_model_that_is_spread_out_scores_as_a_whole_one(tiny, wrap, texts, family, tmp_path):
    model, tokenizer = tiny(family)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    options = ModelOptions(device="auto")
    places = {name: "disk" for name, _ in model.named_children()}
    offloaded = type(model).from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path)
    whole = wrap(family)

    assert offloaded.device.type == "meta"
    for spread in (texts(load_model(str(tmp_path), options)), wrap(family, offloaded)):
        assert scores(spread) == pytest.approx(scores(whole), abs=1e-3)
        assert spread.generate(INPUTS) == whole.generate(INPUTS)


@pytest.fixture
def adapt(tiny, wrap, tmp_path):
    from peft import LoraConfig, get_peft_model

    def write(family):
        for part in tiny(family):
            part.save_pretrained(tmp_path / "base")
        base = load_model(str(tmp_path / "base"), ModelOptions())
        torch.manual_seed(0)
        adapted = get_peft_model(base.model, LoraConfig(r=2, init_lora_weights=False))
        adapted.save_pretrained(tmp_path / "adapter")
        tiny(family)[1].save_pretrained(tmp_path / "adapter")
        return tmp_path / "adapter", wrap(family, adapted.get_base_model())

    return write


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_an_adapters_folder_scores_as_the_adapted_model(adapt, wrap, texts, family):
    folder, in_memory = adapt(family)
    loaded = scores(texts(load_model(str(folder), ModelOptions())))

    assert loaded == pytest.approx(scores(in_memory), abs=1e-3)
    assert loaded != pytest.approx(scores(wrap(family)), abs=1e-3)


def test_a_fingerprint_follows_the_base_and_the_recorded_format(adapt, tmp_path):
    folder, _ = adapt("llama")
    seen = {model_fingerprint(str(folder))}
    for place in (folder, tmp_path / "base"):
        record_format(ModelSpec("", "completion"), place)
        seen.add(model_fingerprint(str(folder)))

    assert len(seen) == 3


def test_an_adapter_that_does_not_fit_or_has_no_base_is_refused(adapt, tmp_path):
    folder, _ = adapt("llama")
    path = folder / "adapter_config.json"
    settings = json.loads(path.read_text())
    for change, message in [
        ({"target_modules": ["q_proj", "k_proj"]}, "Cannot load the adapter"),
        ({"base_model_name_or_path": str(folder)}, "is an adapter of"),
        ({"base_model_name_or_path": None}, "does not name its base model"),
    ]:
        path.write_text(json.dumps(settings | change))
        with pytest.raises(ModelError, match=message):
            load_model(str(folder), ModelOptions())
