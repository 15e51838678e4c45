import pytest

from promptmix import PromptmixError
from promptmix.training.recipe import Recipe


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
