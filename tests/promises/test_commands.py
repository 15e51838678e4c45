"""What scripts rely on: the flags' defaults and the keys of `--json`. More may be added."""

import json
import shutil
from pathlib import Path

import pytest
import typer

from promptmix.cli.app import app

COMMANDS = typer.main.get_command(app).commands
RUNS = {
    "demo": "demo",
    "init": "init claims/train.jsonl --target label --out new",
    "plan": "plan -e tiny.csv",
    "plan of a mixture": "plan train --examples 100 -e tiny.csv",
    "plan against another": "plan train --against claims_follows -e tiny.csv",
    "templates": "templates claims -e tiny.csv",
    "templates to copy": "templates claims --copy follows --to claims --as again -e tiny.csv",
    "show": "show claims_follows -e tiny.csv",
    "show of a twin": "show claims_follows_score_eval -e tiny.csv",
    "fetch": "fetch train -e tiny.csv",
    "check": "check --inputs-length 4 -e tiny.csv",
    "prepare": "prepare train -e tiny.csv",
    "store": "store -e tiny.csv",
    "cache": "cache claims_follows --out new -e tiny.csv",
    "export": "export claims_follows --out new -e tiny.csv",
    "stream": "stream train --examples 3 --out new.jsonl -e tiny.csv",
    "verify": "verify run",
    "train": "train train --model start --out new --steps 1 --eval claims_follows_score_eval "
    "-e tiny.csv",
    "trace": "trace new --step 1 --model start",
    "sweep": "sweep sample_train --runs 8 -e sample",
    "suggest": "suggest runs.csv",
    "eval": "eval claims_follows claims_follows_score_eval --model run --max-new-tokens 2 "
    "-e tiny.csv",
    "eval of predictions": "eval claims_follows_score_eval --predictions results -e tiny.csv",
    "compare": "compare --arm a=results --arm b=copy",
    "report": "report results --mixture train --inputs-length 4 --out new.html -e tiny.csv",
    "segment": "segment tiny.toml",
}


def key_paths(value, path=""):
    """Such as `.tasks[].name`."""
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from key_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_defaults(command, pinned):
    defaults = {
        option.opts[0]: json.loads(json.dumps(option.default, default=str))
        for option in COMMANDS[command].params
        if option.opts[0].startswith("-") and not option.required
    }
    assert defaults.items() >= pinned(f"defaults of {command}", defaults).items()


@pytest.mark.parametrize("preset", ["", "--preset t0 --batch-size 1"])
def test_train_keeps_the_settings_that_its_flags_leave_open(preset, enter_release, cli, pinned):
    enter_release("0.2.0")
    command = f"train train -e tiny.csv --model start --out new --steps 1 --eval-every 0 {preset}"
    recipe = cli(*command.split(), "--json").json["recipe"]
    assert recipe.items() >= pinned(f"recipe of train {preset}".strip(), recipe).items()


@pytest.mark.parametrize("run", RUNS)
def test_a_command_keeps_its_json_keys(run, enter_release, cli, pinned, request):
    if run == "demo":
        request.getfixturevalue("seqio")
    enter_release("0.2.0")
    if run == "compare":
        shutil.copytree("results", "copy")
    if run == "suggest":
        rows = (f"{n / 10},{1 - n / 10:.1f},{(n - 4) ** 2}\n" for n in range(10))
        Path("runs.csv").write_text("a,b,loss\n" + "".join(rows))
    if run == "trace":
        cli(*RUNS["train"].split())
    done = cli(*RUNS[run].split(), "--json")
    assert done.json, done.err

    keys = set(key_paths(done.json)) - {""}
    assert set(pinned(f"keys of {run}", sorted(keys))) - keys == set()


def test_every_command_is_run():
    assert {run.split()[0] for run in RUNS.values()} == set(COMMANDS)
