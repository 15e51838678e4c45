import os
import re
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
    assert {key: value for key, value in first.items() if value is not None} == {
        "name": "pets_kind",
        "dataset": "pets",
        "category": "",
        "tasks": 1,
        "examples": 50,
        "rate": 5,
        "at_least": False,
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


def test_help_sums_up_each_command_whole_and_version_gives_the_release(cli):
    assert "..." not in cli("--help").out.partition("Commands:")[2]
    assert re.fullmatch(r"promptmix \d+\.\d+\S*\n", cli("--version").out)


def test_a_data_folder_that_is_not_there_is_reported_once(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PROMPTMIX_DATA", str(tmp_path / "gone"))
    assert cli("plan", "-e", "t0").status == 0
    assert caplog.text.count(f"PROMPTMIX_DATA is {tmp_path / 'gone'}, which is not a folder") == 1


def test_wrong_usage_gives_status_2(cli):
    assert cli("show").status == 2


@pytest.mark.parametrize("broken", ["{{ (text + 1) }}", "{{ text | no_such_filter }}"])
@pytest.mark.parametrize(
    ("jinja", "place"),
    [
        ("|\n      Say\n      ||| BROKEN", ":5: template 'a' "),
        ('"Say\\n||| BROKEN"', ":3: template 'a' (line 2 of its text) "),
    ],
)
def test_a_failing_template_is_placed_in_its_file(cli, write_experiment, broken, jinja, place):
    text = f"templates:\n  - name: a\n    jinja: {jinja.replace('BROKEN', broken)}\n"
    result = cli("show", "pets_a", "-e", write_experiment(templates={"pets": text}))
    assert f"templates.yaml{place}" in result.err


def test_text_that_the_terminal_cannot_show_is_escaped(write_experiment):
    path = write_experiment(rows={"pets": [{"text": "caf\xe9"}]})
    command = [sys.executable, "-m", "promptmix", "show", "pets_say", "-e", path]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"caf\xe9" in subprocess.check_output(command, env=ascii_only)


def test_fetch_refuses_a_split_that_no_dataset_has(cli, write_experiment):
    result = cli("fetch", "train", "--split", "tarin", "-e", write_experiment())
    assert result.status == 1
    assert "has the split 'tarin'" in result.err


@pytest.mark.parametrize(
    ("jinja", "status", "warning"),
    [
        ("{{ text }}", 0, "drops every row of split train (no_separator)"),
        ("{{ text }} ||| {{ answer_choices[text] }}", 1, "is outside its 2 answer choices"),
    ],
)
def test_a_template_that_gives_nothing_to_learn_is_named(
    cli, write_experiment, jinja, status, warning
):
    template = {"name": "a", "jinja": jinja, "answer_choices": "no ||| yes"}
    result = cli("prepare", "pets_*", "-e", write_experiment(templates={"pets": [template]}))
    assert (result.status, result.err.count(warning)) == (status, 1)


def test_only_the_main_template_needs_parentheses_around_arithmetic(cli, write_experiment):
    choices = "{{ label + 1 }} ||| {{ label + 2 }}"
    templates = [
        {"name": "a", "jinja": "? ||| {{ (label + 1) }}", "answer_choices": choices},
        {"name": "b", "jinja": "? ||| {{ label + 1 }}"},
    ]
    result = cli("show", "pets_?", "-e", write_experiment(templates={"pets": templates}), "--json")
    assert result.json["tasks"][0]["examples"][0]["answer_choices"] == ["1", "2"]
    assert "Put arithmetic in parentheses" in result.err


def test_a_mixture_without_tasks_is_refused(cli, write_experiment):
    sheet = write_experiment(toml='exclude = ["*"]')
    result = cli("prepare", "train", "-e", sheet)
    assert result.status == 1
    assert f"'train' has no tasks. `promptmix plan train -e {sheet}`" in result.err
