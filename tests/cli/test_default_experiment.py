import re

import pytest
import typer

import promptmix
from promptmix.cli.app import app
from promptmix.registry.t5_launcher import split_arguments


def chosen(command):
    """The arguments that a command would get, without running it."""
    return typer.main.get_command(app).commands[command].make_context(command, []).params


def test_the_variable_gives_a_default_and_the_flag_wins(cli, write_experiment, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_EXPERIMENT", str(write_experiment()))
    assert "pets_kind" in cli("plan", "--json").json["tasks"]
    assert "sample_train" in cli("plan", "-e", "sample", "--json").json["mixtures"]


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [("store", "experiments", None), ("demo", "experiment", "sample")],
)
def test_store_and_demo_ignore_the_variable(monkeypatch, command, key, value):
    monkeypatch.setenv("PROMPTMIX_EXPERIMENT", "t0")
    assert (chosen(command)[key] or None) == value


@pytest.mark.parametrize("command", ["plan", "report --out page.html"])
def test_a_wrong_variable_is_named(cli, monkeypatch, command):
    monkeypatch.setenv("PROMPTMIX_EXPERIMENT", "gone.csv")
    error = cli(*command.split()).err
    assert re.search("PROMPTMIX_EXPERIMENT is 'gone.csv': .* no such sheet", error)


def test_the_sheet_in_this_folder_comes_before_d4(cli, write_experiment, tmp_path, monkeypatch):
    def defaults():
        return cli("plan").out.partition(":")[0], promptmix.plan().experiment.name, t5_default()

    def t5_default():
        return split_arguments([])[0].removesuffix(".csv")

    monkeypatch.chdir(tmp_path)
    assert defaults() == ("d4",) * 3
    write_experiment().rename("experiment.csv")
    (tmp_path / "mine.toml").rename("experiment.toml")
    assert defaults() == ("experiment",) * 3
    monkeypatch.setenv("PROMPTMIX_EXPERIMENT", "sample")
    assert defaults() == ("sample",) * 3
