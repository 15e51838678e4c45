import json
import pickle

import pytest

import promptmix
from promptmix.experiment.rates import task_rates


@pytest.mark.parametrize(("name", "sheet"), [("d4", "experiment_D4"), ("t0", "t_zero_datasets")])
def test_an_original_sheet_gives_the_built_in_experiment(shared, name, sheet):
    original = promptmix.load(shared / f"data/sheets/{sheet}.csv")
    built_in = promptmix.load(name)

    assert set(original.tasks) == set(built_in.tasks)
    assert original.vocabulary == built_in.vocabulary
    assert {m.name: task_rates(m) for m in original.mixtures.values()} == {
        m.name: task_rates(m) for m in built_in.mixtures.values()
    }


def test_what_has_no_effect_in_d4_is_reported(shared):
    subjects = {}
    for notice in promptmix.load("d4").notices:
        subjects.setdefault(notice.code, set()).add(notice.subject)
    blacklists = json.loads((shared / "expected/blacklists.json").read_text())

    assert subjects == {
        "no-templates": {"tydiqa", "jigsaw_toxicity_pred", "winogender"},
        "exclusion-unused": set(blacklists["excluded_tasks"]),
    }


def test_an_experiment_is_a_value():
    experiment = promptmix.load("sample")
    assert pickle.loads(pickle.dumps(experiment)) == experiment == promptmix.load("sample")
    assert hash(experiment) == hash(promptmix.load("sample"))
    with pytest.raises(TypeError):
        experiment.tasks["new"] = None
