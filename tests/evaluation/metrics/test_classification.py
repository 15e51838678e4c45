import pytest
from pytest import approx

from promptmix.evaluation.metrics import Truth, score_predictions
from promptmix.system.errors import ExperimentError

# 2 true positives, 1 false negative, 2 false positives and 3 true negatives.
TARGETS = ["yes"] * 3 + ["no"] * 5
PREDICTIONS = ["yes", "yes", "no", "yes", "yes", "no", "no", "no"]
GARBLED = ["yes", "yes", "", "maybe", "yes or no", "no", "no", "no"]
BINARY = {
    "Accuracy": {"accuracy": 62.5},
    "Sequence Accuracy": {"sequence_accuracy": 62.5},
    "F1": {"f1": 100 * 4 / 7},
    "Macro F1": {"mean_2class_f1": 100 * (4 / 7 + 6 / 9) / 2},
    "Matthews Correlation": {"matthews_corrcoef": 100 * (6 - 2) / (4 * 3 * 5 * 4) ** 0.5},
    "AUC": {"auc-roc": 100 * (2 / 3 + 3 / 5) / 2, "auc-pr": 100 * (2 / 3 * 2 / 4 + 1 / 3 * 3 / 8)},
}


@pytest.mark.parametrize("metric", BINARY)
@pytest.mark.parametrize("choices", ["no ||| yes", "yes ||| no"])
def test_two_classes_in_either_order_with_unparsable_as_the_wrong_one(score, metric, choices):
    clean, garbled = (score(metric, TARGETS, texts, choices) for texts in (PREDICTIONS, GARBLED))

    assert clean.metrics == garbled.metrics == approx(BINARY[metric])
    assert (clean.unparsable, garbled.unparsable) == (0, 3)


@pytest.mark.parametrize(
    ("yes", "no"), [("True", "False"), ("duplicates", "not duplicates"), ("valid", "invalid")]
)
def test_the_positive_class_is_the_one_that_does_not_deny(score, yes, no):
    for choices in (f"{yes} ||| {no}", f"{no} ||| {yes}"):
        assert score("F1", [yes, no], [yes, yes], choices).metrics == approx({"f1": 200 / 3})


def test_three_classes(score):
    scores = score("Macro F1, AUC", list("aabbcc"), list("abbbc?"), "a ||| b ||| c")

    assert scores.metrics["mean_3class_f1"] == approx(100 * (2 / 3 + 4 / 5 + 2 / 3) / 3)
    # The mean of recall and specificity for each class, with "?" wrong for all three.
    assert scores.metrics["auc-roc"] == approx(100 * (1.25 / 2 + 1.5 / 2 + 1.5 / 2) / 3)


def test_a_class_that_never_occurs_does_not_lower_macro_f1(score):
    assert score("Macro F1", "ab", "ab", "a ||| b ||| c").metrics == {"mean_3class_f1": 100}


def test_auc_is_0_when_all_are_wrong_and_left_out_with_one_class(score):
    assert score("AUC", "ab", "ba", "a ||| b").metrics["auc-roc"] == 0
    assert score("AUC", "aa", "ab", "a ||| b").metrics == {}


@pytest.mark.parametrize("choices", ["a ||| b", "a ||| b ||| c"])
def test_an_unknown_label_never_equals_an_unknown_prediction(score, choices):
    scores = score("Accuracy, Macro F1, Matthews Correlation", "zz", "zz", choices)

    assert list(scores.metrics.values()) == [0, 0, 0]
    assert (scores.no_gold, scores.unparsable) == (2, 2)


def test_accuracy_takes_any_reference_and_strips_predictions(score):
    scores = score("Other", [["4", "four"], ["4", "four"]], [" four\n", "Four"])

    assert (scores.metrics, scores.unparsable) == ({"accuracy": 50}, 0)


def test_an_answer_that_the_rows_choices_miss_can_still_be_written(task_with):
    task = task_with("Accuracy", choices="{{ words | join('|||') }}")
    scores = score_predictions(task, [Truth(("z",), ("a", "b"))] * 4, ["z", "a", "b", "y"])

    assert (scores.metrics, scores.unparsable, scores.no_gold) == ({"accuracy": 25}, 1, 4)


def test_multirc_counts_a_question_only_if_every_answer_is_right(score):
    scores = score("MultiRC", TARGETS, PREDICTIONS, "no ||| yes", groups="ppqqqrrq")

    assert scores.metrics == approx({"f1a": 100 * 4 / 7, "em": 100 * 2 / 3})
    assert list(score("MultiRC", TARGETS, PREDICTIONS, "no ||| yes").metrics) == ["f1a"]


def test_f1_of_three_choices_names_the_fix(score):
    with pytest.raises(ExperimentError, match=r"'ask' cannot be scored by F1.*Use Macro F1"):
        score("F1", "a", "a", "a ||| b ||| c")
