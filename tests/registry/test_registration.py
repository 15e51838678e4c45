import json
import pickle
import subprocess
import sys

import pytest

import promptmix


@pytest.mark.parametrize(("name", "size"), [("d4", 32_103), ("t0", 32_100)])
def test_the_registries_equal_the_reference(seqio, shared, caplog, name, size):
    expected = json.loads((shared / f"expected/registry_{name}.json").read_text())
    promptmix.register(name)

    assert not [record for record in caplog.records if record.name == "promptmix"]
    assert set(seqio.TaskRegistry.names()) == set(expected["tasks"])
    assert set(seqio.MixtureRegistry.names()) == set(expected["mixtures"])
    for mixture_name, members in expected["mixtures"].items():
        mixture = seqio.MixtureRegistry.get(mixture_name)
        rates = {task.name: mixture.get_rate(task) for task in mixture.tasks}
        assert rates.keys() == members.keys()
        assert all(rates[task] == rate for task, rate in members.items() if rate is not None)
        assert all(0 < rate <= 500_000 for rate in rates.values())
    assert mixture.output_features["inputs"].vocabulary.vocab_size == size


def test_importing_the_package_loads_no_framework():
    code = "import sys, promptmix; promptmix.load('sample'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"tensorflow", "seqio", "torch", "datasets", "pyarrow"} & set(modules)


@pytest.mark.slow
def test_registering_needs_no_extra():
    absent = dict.fromkeys(["fastokens", "tokenizers", "transformers"])
    code = (
        f"import sys; sys.modules.update({absent}); import promptmix; promptmix.register('sample')"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_my_own_unused_exclusion_is_warned_of(seqio, write_experiment, caplog):
    promptmix.register(write_experiment(toml='extends = "sample"\nexclude = ["typo"]'))
    assert "have no effect (1 exclusion-unused" in caplog.text


def test_registering_twice_is_harmless(seqio):
    promptmix.register("sample")
    before = {name: seqio.TaskRegistry.get(name) for name in seqio.TaskRegistry.names()}
    promptmix.register("sample")
    assert before == {name: seqio.TaskRegistry.get(name) for name in seqio.TaskRegistry.names()}


def test_a_taken_name_registers_nothing_and_suggests_a_prefix(
    seqio, write_experiment, sample_vocabulary
):
    promptmix.register(write_experiment())
    other = write_experiment(rows={"birds": [], "pets": []})
    shifted = promptmix.ShiftedVocabulary(sample_vocabulary)

    with pytest.raises(promptmix.PromptmixError, match=r"'pets_kind'.*prefix"):
        promptmix.register(other, vocabulary=shifted)
    assert "birds_kind" not in seqio.TaskRegistry.names()

    promptmix.register(other, vocabulary=shifted, prefix="v2_")
    mixture = seqio.MixtureRegistry.get("v2_train")
    assert mixture.tasks[0].name == "v2_birds_kind"
    assert mixture.output_features["targets"].vocabulary == shifted


def test_a_broken_source_stops_only_its_own_tasks(seqio, write_experiment):
    sheet = "dataset,groups,source\npets,train,pets\ngone,train,gone.jsonl\n"
    path = write_experiment(sheet, rows={"pets": [{"text": "a", "label": 0}], "gone": []})
    promptmix.register(path)

    assert len(list(seqio.TaskRegistry.get("pets_kind").get_dataset(None))) == 1
    with pytest.raises(promptmix.PromptmixError, match=r"gone\.jsonl"):
        seqio.TaskRegistry.get("gone_kind").get_dataset(None)


def test_a_mixture_whose_rates_are_counted_pickles(seqio, write_experiment):
    promptmix.register(write_experiment(), prefix="p_")
    mixture = pickle.loads(pickle.dumps(seqio.MixtureRegistry.get("p_train")))
    assert [mixture.get_rate(task) for task in mixture.tasks] == [5, 5]
