import inspect
from pathlib import Path

import numpy as np
import pytest
import typer

import promptmix
from promptmix.api.command import checked
from promptmix.cli.app import app
from promptmix.training.options import TrainOptions
from promptmix.training.recipe import T5Recipe
from promptmix.training.state import Evaluation


def recipe(**options):
    return T5Recipe.from_options(
        TrainOptions(out="x", steps=1, **checked(promptmix.train, options))
    )


def test_the_t0_preset_and_options_that_win_over_it():
    assert recipe(preset="t0", batch_size=None) == T5Recipe(
        batch_size=1024, inputs_length=1024, targets_length=256, scale_updates=True
    )
    chosen = recipe(preset="t0", pack=False, dropout=0)
    assert (chosen.pack, chosen.dropout, chosen.batch_size) == (False, 0.0, 1024)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "t00"}, "Did you mean 't0'"),
        ({"dropout": 1.0}, "dropout=1.0 is not valid. Expected float < 1"),
        ({"max_grad_norm": -1}, "max_grad_norm=-1 is not valid. Expected float >= 0"),
        ({"learning_rate": float("nan")}, "(?i)learning_rate=nan is not valid"),
        ({"weight_decay": float("inf")}, "(?i)weight_decay=inf.* is not valid"),
        ({"batch_size": 0}, "batch_size=0 is not valid. Expected int >= 1"),
        ({"batch_size": "8"}, 'batch_size="8" is not valid. Expected int'),
        ({"optimizer": "sgd"}, 'optimizer="sgd" is not valid'),
        ({"row_lengths": [300]}, "is not valid"),
        ({"eval": "x", "eval_every": 0}, "eval= needs an eval_every= above 0"),
    ],
)
def test_wrong_settings_are_refused_by_their_keyword(options, message):
    with pytest.raises(promptmix.PromptmixError, match=message):
        recipe(**options)


def test_a_misspelt_keyword_gets_the_nearest():
    with pytest.raises(TypeError, match="Did you mean 'learning_rate'"):
        promptmix.train("train", out="x", steps=1, learning_rat=1)


def test_every_flag_is_a_documented_keyword():
    command = typer.main.get_command(app).commands["train"]
    flags = {each.opts[0].removeprefix("--").replace("-", "_") for each in command.params}
    keywords = inspect.signature(promptmix.train).parameters

    assert set(keywords) == flags - {"json"}
    assert all(f"    {name}: " in promptmix.train.__doc__ for name in keywords)


def test_the_function_gives_what_the_command_prints_and_calls_are_independent(
    train, tiny_t5, tmp_path
):
    def call(out, **more):
        sizes = {"batch_size": np.int64(4), "inputs_length": 24, "targets_length": 12}
        options = {"model": Path(tiny_t5), "eval": "pets_kind_score_eval", "workers": 0} | sizes
        sheet = tmp_path / "mine.csv"
        return promptmix.train("train", sheet, out=tmp_path / out, steps=1, **options | more)

    mixed, plain = call("mixed", mixed_precision="bf16"), call("plain")
    printed = train("command", 1, "--eval", "pets_kind_score_eval", "--workers", 0).json

    assert plain.to_json() == printed | {"out": str(tmp_path / "plain")}
    assert [each.recipe["mixed_precision"] for each in (mixed, plain)] == ["bf16", "no"]
    before = [each.evaluations[0].validation_loss["pets"] for each in (mixed, plain)]
    assert 0 < abs(before[0] - before[1]) < 0.05
    assert mixed.loss != plain.loss
    assert plain.to_pandas()["step"].tolist() == [0, 1]
    assert repr(plain) == f"<TrainResult {tmp_path / 'plain'}: step 1, loss {plain.loss:.4f}>"


def test_each_number_of_shots_has_its_own_scalar():
    result = {"dataset": "pets", "method": "rank", "metric": "accuracy"}
    results = [result | {"median": 10}, result | {"shots": 4, "median": 90}]
    expected = {"median_rank_accuracy/pets": 10, "median_rank_accuracy/pets_4shot": 90}

    assert Evaluation(0, {}, results).scalars() == expected
    results[0]["shots"] = 0
    assert Evaluation(0, {}, results).scalars() == expected
