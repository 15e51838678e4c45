import subprocess
import sys

import pytest


def test_plan_lists_tasks_and_mixtures(cli, write_experiment):
    result = cli("plan", "-e", write_experiment(), "--json")
    assert result.json["tasks"] == ["pets_kind", "pets_kind_score_eval", "pets_say"]
    assert result.json["mixtures"] == {"train": ["pets_kind", "pets_say"]}


def test_plan_gives_shares_and_epochs(cli, write_experiment):
    path = write_experiment()
    first = cli("plan", "train", "--examples", 100, "-e", path, "--json").json["tasks"][0]
    assert first == {"name": "pets_kind", "dataset": "pets", "category": ""} | {
        "rate": 10,
        "share": 0.5,
        "epochs": 5,
    }
    assert "50.000%" in cli("plan", "train", "-e", path).out


def test_plan_shows_the_jump_at_the_cap_in_d4(cli):
    shares = {d["name"]: d["share"] for d in cli("plan", "d4_train", "--json").json["datasets"]}
    assert shares["cnn_dailymail/3.0.0"] == pytest.approx(0.1496, abs=5e-5)
    assert shares["gigaword"] == pytest.approx(0.0289, abs=5e-5)


def test_plan_loads_neither_tensorflow_nor_datasets():
    command = [sys.executable, "-X", "importtime", "-m", "promptmix", "plan", "d4_score_eval"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.split()[-1] for line in imports.splitlines()}
    assert "typer" in modules
    assert not {"tensorflow", "datasets", "pyarrow"} & modules


def test_show_marks_gold_and_prints_markup_and_escape_codes_as_text(cli, write_experiment):
    path = write_experiment(rows={"pets": [{"text": "[bold]hi[/bold]\x1b[2J", "label": 1}]})
    out = cli("show", "pets_kind", "-e", path).out
    assert "[bold]hi[/bold]\\x1b[2J?" in out
    assert "  cat\n* dog" in out


def test_fetch_goes_on_past_a_broken_source(cli, write_experiment):
    sheet = "dataset,groups,source\ngone,train,gone.jsonl\npets,train,pets\n"
    path = write_experiment(sheet, rows={"gone": [], "pets": [{"text": "a"}]})
    result = cli("fetch", "train", "-e", path, "--json")
    assert result.status == 1
    assert "gone.jsonl" in result.err
    assert result.json["datasets"][1]["rows"] == {"train": 1}


def test_demo_packs_and_ranks(cli, seqio):
    result = cli("demo", "--json")
    assert max(example["segment"] for example in result.json["packed_batch"]) > 1
    assert [example["idx"] for example in result.json["rank_batch"][:2]] == [[0, 0], [0, 1]]
    assert "A rank-classification batch" in cli("demo").out


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"sheet": "name\npets\n"}, "'dataset'"),
        ({"sheet": "dataset,train_size\npets,many\n"}, "'many'"),
        ({"toml": "[mixtures.m]\ngroups = ['x']"}, "unknown group"),
        ({"templates": {"pets": "templates:\n  - name: [a\n"}}, "templates.yaml:"),
        ({"templates": {"pets": [{"name": "a", "jinja": "{{ a ||| b"}]}}, "templates.yaml:2"),
    ],
)
def test_a_mistake_gives_one_message_and_status_1(cli, write_experiment, files, cause):
    result = cli("plan", "-e", write_experiment(**files))
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert cause in result.err


def test_wrong_usage_gives_status_2(cli):
    assert cli("show").status == 2
