import inspect

import numpy as np
import pytest
import typer

import promptmix
from promptmix.cli.app import app

COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = {"eval": "evaluate", "report": "write_report"} | {
    name: name
    for name in "plan show check fetch prepare export cache verify train compare".split()  # noqa: SIM905
}


@pytest.mark.parametrize("command", FUNCTIONS)
def test_every_keyword_is_a_flag_and_is_documented(command):
    function = getattr(promptmix, FUNCTIONS[command])
    keywords = inspect.signature(function).parameters
    assert {each.name for each in COMMANDS[command].params} - {"as_json", "show_all"} == {*keywords}
    assert all(f"    {name}: " in function.__doc__ for name in keywords)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_help(command):
    assert all(each.help for each in COMMANDS[command].params)


def test_a_wrong_value_is_named_as_the_user_wrote_it(cli):
    with pytest.raises(ValueError, match=r"workers=0 is not valid\. Expected int >= 1"):
        promptmix.prepare("sample_train", "sample", workers=0)
    with pytest.raises(promptmix.PromptmixError, match=r"jsonll.* Did you mean 'jsonl'"):
        promptmix.export("sample_train", "sample", out="unused", format="jsonll")
    result = cli("prepare", "sample_train", "-e", "sample", "--workers", 0)
    assert (result.status, result.err) == (
        2,
        "error: --workers 0 is not valid. Expected int >= 1.\n",
    )


def test_numpy_numbers_are_numbers():
    plan = promptmix.plan("sample_train", "sample", examples=np.int64(5))
    assert plan.to_json()["examples"] == 5


def test_a_task_that_fails_is_logged_in_python_and_printed_once_by_the_command(
    cli, write_experiment, caplog
):
    sheet = write_experiment()
    sheet.write_text("dataset,groups,source\npets,train,gone.csv\n")
    result = cli("show", "pets_say", "-e", sheet)
    assert (result.status, result.err.count("gone.csv"), caplog.text) == (1, 1, "")
    assert promptmix.show("pets_say", sheet).failed
    assert "gone.csv: no such file" in caplog.text


@pytest.mark.parametrize("function", ["plan", "check", "show", "stream"])
def test_an_experiment_in_place_of_the_names_is_explained(function):
    for experiment in (promptmix.load("sample"), {"extends": "sample"}):
        with pytest.raises(promptmix.PromptmixError, match="Give the name first"):
            getattr(promptmix, function)(experiment, "sample")


def test_a_column_of_a_plan_names_tasks():
    names = promptmix.plan("sample_train", "sample").to_pandas()["name"][:2]
    assert [task.name for task in promptmix.show(names, "sample").tasks] == list(names)


def test_a_list_in_place_of_a_path_is_explained():
    with pytest.raises(promptmix.PromptmixError, match="predictions= must be a path"):
        promptmix.evaluate("tickets_route", "sample", predictions=["billing"])


def test_a_notebook_can_complete_the_functions():
    assert set(FUNCTIONS.values()) <= set(dir(promptmix))


def test_a_table_of_no_findings_has_its_columns():
    table = promptmix.check("reviews_is_positive", "sample", workers=1).to_pandas()
    assert table.empty
    assert {"code", "severity", "message"} <= set(table.columns)


def test_a_path_may_start_at_the_users_folder(write_experiment, tmp_path, monkeypatch):
    sheet = write_experiment()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    promptmix.check("pets_say", sheet, leave_out="~/rows.json", workers=1)
    promptmix.write_report("pets_say", sheet, out="~/page.html", workers=1)
    assert {"rows.json", "page.html"} <= {path.name for path in tmp_path.iterdir()}


def test_the_overview_names_the_model_that_replaces_the_vocabulary():
    overview = promptmix.plan(experiment={"extends": "sample", "model": "some/model"})
    assert overview.summary().endswith("model some/model")


@pytest.mark.parametrize(
    "command",
    [
        "export tickets_route --out",
        "eval tickets_route --predictions p.txt --out",
        "check tickets_route --leave-out",
        "train tickets_route --steps 1 --out",
    ],
)
def test_an_empty_path_is_refused(cli, command, tmp_path, monkeypatch):
    """As an unset variable of the shell gives it."""
    monkeypatch.chdir(tmp_path)
    result = cli(*command.split(), "", "-e", "sample")
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert f"{command.split()[-1]} is empty" in result.err


def test_a_tilde_that_the_shell_left_is_the_home(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.chdir(tmp_path)
    cli("stream", "tickets_route", "-e", "sample", "--examples", 9, "--out=~/mix.jsonl")
    cli("init", "~/mix.jsonl", "--target=targets_pretokenized", "--out=~/new")
    assert (tmp_path / "me/new/experiment.csv").exists()
    assert not (tmp_path / "~").exists()
