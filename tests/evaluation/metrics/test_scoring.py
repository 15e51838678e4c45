import json
import math
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from promptmix.evaluation.metrics import Scores, Truth, score_rankings
from promptmix.evaluation.metrics.scoring import picked_choice

EVERY_METRIC = (
    "Accuracy, Sequence Accuracy, Squad, F1, Macro F1, Matthews Correlation, AUC, MultiRC, "
    "Pearson Correlation, Spearman Correlation, Mean Squared Error, Span Squad, Trivia QA, "
    "COQA F1, ReCoRD, BLEU, ROUGE, Edit Distance"
)
UNLABELLED = Truth((), ("a", "b"))


def truth(*gold, choices="ab"):
    return Truth(("answer",), tuple(choices), frozenset(gold))


def test_a_truth_is_the_same_from_a_table_and_from_seqio():
    row = {"targets_pretokenized": "é", "answer_choices": ["é", "b", "c"], "gold": [0, 2]}
    example = {"targets_pretokenized": "é".encode(), "answer_choices": ["é".encode(), b"b", b"c"]}
    row |= {"references": ["c", "é"], "group": "7"}
    example |= {"references": [b"c", "é".encode()], "group": b"7"}

    expected = Truth(("c", "é"), ("é", "b", "c"), frozenset({0, 2}), "7")
    assert Truth.from_example(row) == Truth.from_example(example) == expected
    assert Truth.from_example(row | {"targets_pretokenized": "<NO LABEL>"}).references == ()


def test_rankings_with_their_counts_and_baselines():
    truths = [truth(0), truth(1), truth(0, 3, choices="abcd"), truth(), UNLABELLED]
    scores = [[-1, -2], [-1, -2], [-4, -3, -2, -1], [-1, -2], [-1, -2]]

    assert score_rankings(truths, scores) == Scores(
        metrics={"accuracy": 50},
        standard_error=approx(100 * math.sqrt(1 / 3) / 2),
        scored=4,
        unlabelled=1,
        unparsable=0,
        no_gold=1,
        chance=37.5,
        majority=50,
    )


@pytest.mark.parametrize("gold", [0, 1])
@pytest.mark.parametrize(
    "row", [[-1, -1], [-math.inf] * 2, [math.nan, -1], [-1, math.nan], [math.nan] * 2]
)
def test_ties_and_nan_never_favour_the_gold(gold, row):
    scores = score_rankings([truth(gold)], [row])

    assert scores.metrics == {"accuracy": 0}
    assert scores.unparsable == any(map(math.isnan, row))
    assert picked_choice(row, {gold}) == 1 - gold


def test_a_tie_between_gold_choices_is_right():
    assert score_rankings([truth(1, 2, choices="abb")], [[-2, -1, -1]]).metrics == {"accuracy": 100}
    assert picked_choice([-2, -1, -1]) == 1


def test_each_choice_needs_a_score():
    with pytest.raises(ValueError, match="2 choices but 1 scores"):
        score_rankings([truth(0)], [[-1]])


def test_without_labels_there_are_no_metrics(score):
    nothing = Scores({}, None, 0, 1, 0, 0, None, None)

    assert score_rankings([UNLABELLED], [[0, 1]]) == nothing
    assert score("Squad", ["<NO LABEL>"], ["<NO LABEL>"]) == nothing


def test_a_taken_key_gets_the_later_metrics_prefix(score):
    scores = score("Squad, F1, COQA F1", "yn", "yy", "n ||| y")

    assert scores.metrics == approx({"em": 50, "f1": 50, "binary_f1": 200 / 3, "coqa_f1": 50})


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["0", "1", "<NO LABEL>"]), st.sampled_from("01") | st.text(max_size=8)
        ),
        max_size=5,
    )
)
def test_any_predictions_give_strict_json_whatever_the_unlabelled_ones_say(score, pairs):
    def run(pairs):
        return score(EVERY_METRIC, [t for t, _ in pairs], [p for _, p in pairs], "0 ||| 1")

    scores = run(pairs)

    assert json.loads(json.dumps(asdict(scores), allow_nan=False))["metrics"] == scores.metrics
    assert scores.metrics == run([pair for pair in pairs if pair[0] != "<NO LABEL>"]).metrics
