import pytest
from pytest import approx

from promptmix.evaluation.metrics import Truth, score_predictions


def test_each_prediction_meets_its_best_reference(score):
    targets = [["Paris", "the City of Light"], ["red fox", "fox cub den"], ["seven"]]
    predictions = ["city of light!", "a fox", ""]
    expected = {"em": 100 / 3, "f1": 100 * (1 + 2 / 3 + 0) / 3}

    for metric in ("Squad", "Trivia QA", "Span Squad"):
        assert score(metric, targets, predictions).metrics == approx(expected)
    assert score("COQA F1", targets, predictions).metrics == approx({"f1": expected["f1"]})


def test_trivia_qa_splits_at_punctuation_where_squad_joins(score):
    scores = score("Squad, Trivia QA", ["Jean-Paul"], ["jean paul"])

    assert scores.metrics == {"em": 0, "f1": 0, "trivia_qa_em": 100, "trivia_qa_f1": 100}


@pytest.mark.parametrize(("prediction", "value"), [("a", 100), ("", 0), ("the", 0)])
def test_an_answer_that_normalises_to_nothing_must_be_written(score, prediction, value):
    assert score("Squad", ["A"], [prediction]).metrics == {"em": value, "f1": value}


def test_spans_are_compared_by_position(score):
    predictions = ["start: 3 end: 5", "start: 5 end: 6", "start: 5 end: 3", "start: x end: 5"]
    scores = score("Span Squad", ["start: 3 end: 5"] * 4, predictions)

    assert scores.metrics == approx({"em": 25, "f1": 100 * (1 + 2 / 5) / 4})
    assert scores.unparsable == 2


def test_record_counts_a_query_once_with_all_its_answers(score):
    targets, predictions = ["Ada", "Ada King", "Bo Li"], ["Ada King", "Ada King", "Li"]
    scores = score("ReCoRD", targets, predictions, groups="ppq")

    assert scores.metrics == approx({"em": 50, "f1": 100 * (1 + 2 / 3) / 2})
    assert scores.standard_error == approx(50)


@pytest.mark.parametrize(("name", "f1"), [("Ada King", 100), ("Ada", 200 / 3), ("Bo", 0)])
def test_record_gives_no_credit_for_the_sentence_around_the_entity(task_with, name, f1):
    sentence = "- Last week {} won the cup again.".format
    choices = tuple(map(sentence, ["Ada King", "Ada", "Bo"]))
    truth = Truth(choices[:1], choices, frozenset({0}))

    assert score_predictions(task_with("ReCoRD"), [truth], [sentence(name)]).metrics == approx(
        {"em": 100 * (f1 == 100), "f1": f1}
    )


def test_exact_match_keeps_articles_and_takes_any_reference(score):
    targets = [["no", "The cat."], "the cat", "A", "+"]
    scores = score("exact_match", targets, ["the  CAT", "cat", "(a)", "-"])
    assert scores.metrics == {"exact_match": 50}
