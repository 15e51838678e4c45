import json
import pickle

import pytest

import promptmix
from promptmix.experiment.files import ExperimentFiles
from promptmix.shares.rates import task_rates


@pytest.mark.parametrize(("name", "sheet"), [("d4", "experiment_D4"), ("t0", "t_zero_datasets")])
def test_an_original_sheet_gives_the_built_in_experiment(shared, name, sheet):
    original = promptmix.load(shared / f"data/sheets/{sheet}.csv")
    built_in = promptmix.load(name)

    assert set(original.tasks) == set(built_in.tasks)
    assert original.vocabulary == built_in.vocabulary
    assert {m.name: task_rates(m) for m in original.mixtures.values()} == {
        m.name: task_rates(m) for m in built_in.mixtures.values()
    }


def test_the_built_in_exclusions_are_the_originals_and_cause_no_notice(shared):
    blacklists = json.loads((shared / "expected/blacklists.json").read_text())
    for experiment in ("d4", "t0", shared / "data/sheets/t_zero_datasets.csv"):
        excluded = ExperimentFiles.read(experiment).settings.exclude
        assert set(excluded) == set(blacklists["excluded_tasks"])
        assert "exclusion-unused" not in {n.code for n in promptmix.load(experiment).notices}


def test_d4s_rows_without_templates_are_listed():
    assert {(notice.code, notice.subject) for notice in promptmix.load("d4").notices} == {
        ("no-templates", name) for name in ("tydiqa", "jigsaw_toxicity_pred", "winogender")
    }


def test_only_my_own_unused_exclusion_is_reported(cli, tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "t0"\nexclude = ["typo", "imdb_*"]')
    notices = cli("plan", "-e", tmp_path / "mine.toml", "--json").json["notices"]
    assert [(x["code"], x["subject"]) for x in notices] == [("exclusion-unused", "typo")]


def test_an_experiment_is_a_value():
    experiment = promptmix.load("sample")
    assert pickle.loads(pickle.dumps(experiment)) == experiment == promptmix.load("sample")
    assert hash(experiment) == hash(promptmix.load("sample"))
    with pytest.raises(TypeError):
        experiment.tasks["new"] = None
