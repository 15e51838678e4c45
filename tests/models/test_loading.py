import json
import shutil
import subprocess
import sys

import pytest

import promptmix
from promptmix.models.backend import ModelOptions
from promptmix.models.loading import load_model, model_fingerprint
from promptmix.system.errors import ModelError


def refusal(name, **options):
    with pytest.raises(ModelError) as raised:
        load_model(str(name), ModelOptions(**options))
    assert "\n" not in str(raised.value)
    return str(raised.value)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_package_imports_without_torch():
    check = "import sys, promptmix.models.loading; sys.exit('torch' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize("family", ["t5", "bart", "llama"])
def test_a_folder_loads_in_silence_and_scores_as_the_model_in_memory(
    save, wrap, texts, family, capfd
):
    folder = save(family)
    capfd.readouterr()

    (result,) = texts(load_model(str(folder), ModelOptions(device="cpu"))).rank(
        ["hi"], [["a", "bc"]]
    )

    assert result == pytest.approx(wrap(family).rank(["hi"], [["a", "bc"]])[0])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_a_missing_tokenizer_is_refused(save, family):
    folder = save(family)
    for path in folder.glob("tokenizer*"):
        path.unlink()

    assert "has no tokenizer" in refusal(folder)


def test_missing_and_broken_weights_are_refused(save):
    folder = save("llama")
    edit_config(folder, num_hidden_layers=3)
    assert "lacks 9 of the weights" in refusal(folder)

    (folder / "model.safetensors").write_bytes(b"half")
    assert "Cannot load the weights" in refusal(folder)


def test_an_encoder_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')

    assert "an encoder-only bert model" in refusal(tmp_path)


def test_a_models_own_code_is_never_run(tmp_path):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")

    assert "needs code of its own" in refusal(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_wrong_places_devices_and_options_are_refused(save, tmp_path):
    assert "is not a folder with a config.json" in refusal(tmp_path)
    assert "There is no folder" in refusal(tmp_path / "absent")
    assert "no device 'gpu'" in refusal(save("t5"), device="gpu")
    for name, value in {"dtype": "bfloat", "batch_size": 0, "max_new_tokens": 0}.items():
        with pytest.raises(promptmix.PromptmixError, match=name):
            promptmix.evaluate("*", "sample", model=tmp_path, **{name: value})


def test_without_a_network_only_a_cached_model_loads(save, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    assert "cannot be reached" in refusal("me/tiny")

    repository, commit = tmp_path / "hub/models--me--tiny", "a" * 40
    shutil.copytree(save("t5"), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert load_model("me/tiny", ModelOptions()).model.config.model_type == "t5"
    assert model_fingerprint("me/tiny") == commit


@pytest.mark.parametrize(
    "name",
    ["model.safetensors", "config.json", "tokenizer.json", "vocabulary.json", "vocabulary.model"],
)
def test_a_fingerprint_follows_the_models_files_alone(save, tmp_path, name):
    folder = save("t5")
    (folder / name).touch()
    moved = shutil.copytree(folder, tmp_path / "moved")
    (moved / "results.json").write_text("{}")
    assert model_fingerprint(str(moved)) == model_fingerprint(str(folder))

    (moved / name).write_bytes((moved / name).read_bytes() + b" ")
    assert model_fingerprint(str(moved)) != model_fingerprint(str(folder))
