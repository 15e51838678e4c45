"""Where t5's functions are right, they give the same keys and values."""

import random

import pytest
from pytest import approx

WORDS = ["The", "a", "cat", "cat's", "sat", "well-fed", "naïve", "3.5", ".", ",", "mat", "`on`"]


@pytest.fixture(scope="module")
def t5():
    from t5.evaluation import metrics

    return metrics


@pytest.fixture(scope="module")
def texts():
    draw = random.Random(0)
    return [[" ".join(["dog", *draw.choices(WORDS, k=n)]) for n in range(25)] for _ in range(3)]


def test_answers(score, t5, texts):
    first, second, predictions = texts
    targets = [list(pair) for pair in zip(first, second, strict=True)]

    for name, oracle in {
        "Squad": t5.squad,
        "Trivia QA": t5.trivia_qa,
        "COQA F1": t5.coqa_f1,
    }.items():
        assert score(name, targets, predictions).metrics == approx(oracle(targets, predictions))
    assert score("BLEU", targets, predictions).metrics == approx(
        t5.bleu([first, second], predictions)
    )
    assert score("Edit Distance", first, predictions).metrics == approx(
        t5.edit_distance(first, predictions)
    )


def test_rouge(score, t5, texts):
    # One example at a time, because t5 averages by an unseeded bootstrap.
    for target, prediction in zip(texts[0][-4:], texts[1][-4:], strict=True):
        expected = {key.lower(): value for key, value in t5.rouge([target], [prediction]).items()}
        assert score("ROUGE", [target], [prediction]).metrics == approx(expected)


def test_english_with_accents_and_typographic_marks(score, t5):
    target = "the naïve Zoë\u2019s “café” of the north—near Tromsø (Ω) and the pier"
    guess = "the naive Zoë's café of the north - near Tromsø and a pier 好"

    expected = t5.squad([[target]], [guess]) | t5.edit_distance([target], [guess])
    expected |= t5.bleu([target], [guess]) | t5.rouge([target], [guess])
    assert score("Squad, Edit Distance, BLEU, ROUGE", [target], [guess]).metrics == approx(
        {key.lower(): value for key, value in expected.items()}
    )


def test_classes_and_numbers(score, t5):
    draw = random.Random(0)
    two, three, guesses = (draw.choices(range(count), k=50) for count in (2, 3, 3))
    cases = [
        ("F1", t5.f1_score_with_invalid, two, "0 ||| 1"),
        ("Macro F1", t5.mean_multiclass_f1(3), three, "0 ||| 1 ||| 2"),
        ("Pearson Correlation", t5.pearson_corrcoef, three, None),
        ("Spearman Correlation", t5.spearman_corrcoef, three, None),
    ]
    for name, oracle, targets, choices in cases:
        scores = score(name, list(map(str, targets)), list(map(str, guesses)), choices)
        assert scores.metrics == approx(oracle(targets, guesses))
