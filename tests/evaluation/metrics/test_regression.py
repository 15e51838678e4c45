import pytest
from pytest import approx

from promptmix.system.errors import ExperimentError

ALL = "Pearson Correlation, Spearman Correlation, Mean Squared Error"


def test_numbers_are_compared_as_numbers(score):
    # Deviations from the mean are (-3, -2, 5) and (-1, -3, 4); ranks (1, 2, 3) and (2, 1, 3).
    scores = score(ALL, ["2", "3", "10"], ["4", "2.0", "9"])

    assert scores.metrics == approx(
        {
            "pearson_corrcoef": 100 * 29 / (38 * 26) ** 0.5,
            "spearman_corrcoef": 50,
            "mean_squared_error": 2,
        }
    )


def test_choices_are_their_numbers_or_else_their_positions(score):
    words = score("Mean Squared Error", ["bad"], ["good"], "bad ||| fair ||| good")
    numbers = score("Mean Squared Error", ["10"], ["0"], "10 ||| 5 ||| 0")

    assert words.metrics == {"mean_squared_error": 4}
    assert numbers.metrics == {"mean_squared_error": 100}


@pytest.mark.parametrize("text", ["", "two", "nan", "inf", "1e300"])
def test_no_number_counts_as_the_far_end_of_the_range(score, text):
    scores = score(ALL, ["1", "2", "5"], ["1", text, "5"])

    assert scores.metrics == score(ALL, ["1", "2", "5"], ["1", "5", "5"]).metrics
    assert scores.unparsable == 1


def test_constants_correlate_0_and_give_no_range(score):
    zero = {"pearson_corrcoef": 0, "spearman_corrcoef": 0}

    assert score(ALL, "13", "22").metrics == zero | {"mean_squared_error": 1}
    assert score(ALL, "11", "1?").metrics == zero


def test_a_target_that_is_no_number_is_an_error(score):
    with pytest.raises(ExperimentError, match="Correlation: the target 'x' is not a number"):
        score(ALL, "x", "1")
