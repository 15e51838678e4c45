import pytest

from promptmix import PromptmixError
from promptmix.training.recipe import Recipe
from promptmix.training.state import Evaluation


def test_the_t0_preset_and_options_that_win_over_it():
    assert Recipe.from_preset("t0", batch_size=None) == Recipe(
        1024, 1024, 256, pack=True, learning_rate=1e-3, scale_updates=True, dropout=0.1
    )
    recipe = Recipe.from_preset("t0", pack=False, dropout=0.0)
    assert (recipe.pack, recipe.dropout, recipe.batch_size) == (False, 0.0, 1024)


@pytest.mark.parametrize(
    ("preset", "chosen", "message"),
    [
        ("t00", {}, "Did you mean 't0'"),
        (None, {"dropout": 1.0}, "--dropout is 1.0"),
        (None, {"learning_rate": float("nan")}, "--learning-rate is nan"),
    ],
)
def test_wrong_settings_are_refused(preset, chosen, message):
    with pytest.raises(PromptmixError, match=message):
        Recipe.from_preset(preset, **chosen)


def test_each_number_of_shots_has_its_own_scalar():
    result = {"dataset": "pets", "method": "rank", "metric": "accuracy"}
    results = [result | {"median": 10}, result | {"shots": 4, "median": 90}]
    expected = {"median_rank_accuracy/pets": 10, "median_rank_accuracy/pets_4shot": 90}

    assert Evaluation(0, {}, results).scalars() == expected
    results[0]["shots"] = 0
    assert Evaluation(0, {}, results).scalars() == expected
