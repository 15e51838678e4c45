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
