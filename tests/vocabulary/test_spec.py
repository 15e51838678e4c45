import pickle
import subprocess
import sys

import pytest

from promptmix.system.errors import VocabularyError
from promptmix.vocabulary import VocabularySpec


@pytest.mark.parametrize("name", ["t5", "t5-shifted", "pegasus"])
def test_a_preset_is_a_value_that_knows_its_name(name, tmp_path):
    spec = VocabularySpec.parse(name, tmp_path)

    assert {pickle.loads(pickle.dumps(spec)): 1} == {spec: 1}
    assert spec.name == name


def test_a_file_is_found_from_the_folder_and_keeps_its_own_ids(tmp_path):
    (tmp_path / "own.model").touch()

    assert VocabularySpec.parse("own.model", tmp_path) == VocabularySpec(tmp_path / "own.model")
    assert VocabularySpec.from_file("own.model", 103).name == "own.model (shift 103)"


def test_a_wrong_name_gets_the_nearest_preset(tmp_path):
    with pytest.raises(VocabularyError, match=r"neither a preset nor .* mean 't5-shifted'"):
        VocabularySpec.parse("t5_shifted", tmp_path)


@pytest.mark.parametrize("settings", [{"shift": -1}, {"newline": ""}, {"newline": "a b"}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(VocabularyError, match="must be"):
        VocabularySpec.from_file("own.model", **settings)


def test_importing_loads_no_large_library():
    code = "import sys, promptmix.vocabulary; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"numpy", "pyarrow", "sentencepiece", "huggingface_hub"} & set(loaded) == set()


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path):
    (tmp_path / "~old copy.model").touch()

    assert VocabularySpec.parse("~old copy.model", tmp_path).model == tmp_path / "~old copy.model"
