import json
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import promptmix

NAMES = ["it's", "b", "c"]


@pytest.fixture
def experiment(tmp_path, monkeypatch, sample_vocabulary):
    monkeypatch.chdir(tmp_path)
    lines = [f"vocabulary = {json.dumps(str(sample_vocabulary))}", "holdout = 4"]
    for name, count in zip("abc", (200, 200, 24), strict=True):
        rows = (json.dumps({"q": f"{name} {n}", "a": f"{name} {n % 3}"}) for n in range(count))
        Path(f"{name}.jsonl").write_text("\n".join(rows))
        lines += [f"[datasets.{name}]", f'source = "{name}.jsonl"']
        lines += ['templates = [{ name = "t", jinja = "{{ q }} ||| {{ a }}" }]']
    lines += ["[mixtures.mix]", 'groups = ["train"]', "shares = { a = 0.5, b = 0.3, c = 0.2 }"]
    Path("my e.toml").write_text("\n".join([*lines, "budget = 80", "max_epochs = 1"]))
    return "my e.toml"


def test_swept_mixtures_load_with_their_shares_and_the_rest_of_the_settings(experiment):
    sweep = promptmix.sweep("mix", experiment, runs=12)
    assert sweep.mixtures["mix_00"] == {"a": 0.5, "b": 0.3, "c": 0.2}
    assert max(shares["c"] for shares in sweep.mixtures.values()) == 0.25  # 20 rows of 80.
    for name, shares in sweep.mixtures.items():
        tasks = [each["task"] for each in promptmix.stream(name, "sweep/sweep.toml")]
        assert [tasks.count(f"{key}_t") for key in shares] == pytest.approx(
            [80 * share for share in shares.values()], abs=2
        )

    assert promptmix.sweep("mix", experiment, runs=12) == sweep
    with pytest.raises(promptmix.PromptmixError, match="would be replaced"):
        promptmix.sweep("mix", experiment, runs=12, seed=1)


@pytest.mark.slow
def test_a_sweep_is_trained_by_its_commands_and_fitted(experiment, tiny_chat, cli):
    assert cli("sweep", "mix", "-e", experiment, "--runs", "9", "--model", tiny_chat).status == 0
    for line in Path("sweep/train.sh").read_text().splitlines()[1:-1]:
        assert cli(*shlex.split(line)[1:-1], "--batch-size", "8", "--length", "64").status == 0

    result = cli("suggest", "sweep")

    shares = tomllib.loads(result.out)["shares"]
    assert sum(shares.values()) == pytest.approx(1, abs=0.01) and shares["c"] <= 0.25
    assert "Fitted to 8 runs" in result.out and "Left out 1 run" in result.err


@pytest.fixture
def table(tmp_path):
    runs = pd.DataFrame(np.random.default_rng(0).dirichlet([2] * 3, 24), columns=NAMES)
    noise = np.random.default_rng(1).normal(0, 0.01, (2, 24))
    runs = runs.assign(val_loss=2 - np.sqrt(runs["b"]) + noise[0], other_loss=2 + noise[1])
    return runs.rename_axis("run").reset_index()


def test_tables_from_any_trainer_are_joined_and_fitted(table, tmp_path, cli):
    table[["run", *NAMES]].to_csv(shares := tmp_path / "shares.csv", index=False, sep=";")
    table.drop(columns=NAMES)[::-1].to_parquet(losses := tmp_path / "losses.parquet", index=False)

    found = promptmix.suggest([shares, losses], loss="val*")
    assert found.shares["b"] == pytest.approx(table["b"].max(), abs=0.01) and not found.within_noise

    printed = cli("suggest", shares, losses, "--loss", "other_loss").out
    assert "within noise" in printed and list(tomllib.loads(printed)["shares"]) == NAMES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(steps=100), "steps do not add up to 1"),
        (
            lambda table: table.assign(val_loss=[1, None] * 12),
            "row 1: val_loss is 'nan', not a number",
        ),
        (lambda table: table[NAMES], "no loss matches"),
        (lambda table: table[:5], "needs 8 runs"),
    ],
)
def test_a_table_that_cannot_be_fitted_is_explained(table, tmp_path, change, message):
    change(table).to_csv(path := tmp_path / "runs.csv", index=False)
    with pytest.raises(promptmix.PromptmixError, match=message):
        promptmix.suggest(path)


def test_a_glob_is_not_swept_and_a_sweep_without_runs_is_not_fitted(experiment):
    with pytest.raises(promptmix.PromptmixError, match="must be a mixture"):
        promptmix.sweep("*_t", experiment)
    promptmix.sweep("mix", experiment)
    with pytest.raises(promptmix.PromptmixError, match=r"No run .* Run sweep/train\.sh"):
        promptmix.suggest()


def test_a_dataset_whose_name_holds_loss_is_a_share(tmp_path):
    runs = pd.DataFrame(np.random.default_rng(0).dirichlet([30, 30, 0.1], 8), columns=NAMES)
    runs = runs.rename(columns={"c": "glossary"}).assign(valLoss=-np.log(runs.b))
    runs.to_csv(tmp_path / "runs.csv", index=False)
    found = promptmix.suggest(tmp_path / "runs.csv")
    assert (found.losses, "glossary" in found.shares) == (["valLoss"], True)
