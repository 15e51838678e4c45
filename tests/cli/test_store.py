import os
import shutil
import time
from pathlib import Path

import pytest

ROWS = [{"text": "pet"}, {"text": "vet"}]
SAY = [{"name": "say", "jinja": "Say it ||| {{ text }}"}]
TWO = {"rows": {"cats": ROWS, "dogs": ROWS[:1]}, "templates": {"cats": SAY, "dogs": SAY}}


@pytest.fixture(autouse=True)
def sheet(tmp_path, monkeypatch, write_experiment, cli):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    sheet = write_experiment(**TWO)
    assert cli("prepare", "train", "-e", sheet, "--workers", 1).status == 0
    return sheet


def names(cli, *options):
    return [entry["name"] for entry in cli("store", "--json", *options).json["entries"]]


def folders(cli):
    return [Path(entry["path"]) for entry in cli("store", "--json").json["entries"]]


def test_the_list_has_each_split_and_the_copies_of_rows(cli, tmp_path):
    listed = cli("store", "--json").json
    files = [*tmp_path.glob("home/store/v*/*/*"), *tmp_path.glob("home/rows/*/copies/*.arrow")]

    assert [(e["name"], e["split"], e["examples"], e["state"]) for e in listed["entries"]] == [
        ("cats_say", "train", 2, "whole"),
        ("dogs_say", "train", 1, "whole"),
    ]
    assert listed["bytes"] == sum(path.stat().st_size for path in files)
    assert "Arrow copies of 2 local files" in cli("store").out


def test_unfinished_entries_are_named_and_pruned(cli):
    next(folders(cli)[0].glob("*.arrow")).write_bytes(b"")

    assert names(cli, "--prune", "--unfinished", "--dry-run") == ["cats_say"]
    assert names(cli) == ["cats_say", "dogs_say"]
    assert names(cli, "--prune", "--unfinished") == ["cats_say"]
    assert names(cli) == ["dogs_say"]


def test_reuse_keeps_an_entry_from_going_by_age(cli, sheet):
    for folder in folders(cli):
        for path in folder.iterdir():
            os.utime(path, (time.time() - 10 * 86400,) * 2)
    cli("prepare", "dogs_say", "-e", sheet)

    assert names(cli, "--prune", "--unused-days", 11) == []
    assert names(cli, "--prune", "--unused-days", 9) == ["cats_say"]


@pytest.mark.parametrize(
    "change",
    [
        {"rows": {"cats": ROWS[::-1], "dogs": ROWS[:1]}},
        {"templates": {"cats": [{"name": "say", "jinja": "a ||| b"}], "dogs": SAY}},
        {"sheet": "dataset,groups,source\ndogs,train,dogs\n"},
    ],
)
def test_stale_entries_are_those_that_no_given_experiment_produces(cli, write_experiment, change):
    cli("prepare", "sample_eval", "-e", "sample", "--workers", 1)
    experiments = ["-e", write_experiment(**TWO | change), "-e", "sample"]

    assert cli("store", *experiments).out.count("whole, stale") == 1
    assert names(cli, "--prune", "--stale", *experiments) == ["cats_say"]


def test_entries_of_a_source_that_cannot_be_read_stay(cli, sheet, tmp_path):
    shutil.rmtree(tmp_path / "cats")
    result = cli("store", "--prune", "--stale", "-e", sheet, "--json")

    assert result.json["entries"] == []
    assert "its entries count as current" in result.err


def test_copies_of_rows_go_without_the_entries(cli, sheet):
    assert len(cli("store", "--prune", "--rows", "--json").json["row_copies"]) == 2
    assert cli("store", "--json").json["row_copies"] == []
    assert all(t["reused"] for t in cli("prepare", "train", "-e", sheet, "--json").json["tasks"])


def test_all_removes_other_versions_but_no_file_of_the_user(cli, tmp_path):
    (tmp_path / "home/store/v0" / ("a" * 32)).mkdir(parents=True)
    notes = folders(cli)[-1].parent / "notes"
    notes.mkdir()

    assert names(cli, "--prune", "--unfinished") == []
    assert names(cli, "--prune", "--all") == [None, "cats_say", "dogs_say"]
    assert cli("store", "--json").json["bytes"] == 0
    assert notes.exists()


@pytest.mark.parametrize(
    "options", ["--prune", "--all", "--prune --stale", "--prune --all -e sample", "--dry-run"]
)
def test_an_unclear_request_removes_nothing(cli, options):
    assert cli("store", *options.split()).status == 2
    assert len(names(cli)) == 2


def test_an_entry_is_judged_with_the_model_that_it_was_made_for(
    cli, sheet, tiny_chat, write_experiment, monkeypatch, tmp_path
):
    monkeypatch.chdir(tiny_chat.parent)
    model = ("--model", tiny_chat.name, "--prompt-format", "completion")
    assert cli("prepare", "cats_say", "-e", sheet, "--workers", 1, *model).status == 0
    monkeypatch.chdir(tmp_path)
    assert names(cli, "--prune", "--stale", "-e", sheet) == []

    write_experiment(**TWO | {"rows": {"cats": ROWS[:1], "dogs": ROWS[:1]}})
    assert names(cli, "--prune", "--stale", "-e", sheet) == ["cats_say", "cats_say"]
