import math

from pytest import approx


def test_bleu(score):
    # 4 of 5 words, 3 of 4 pairs, 2 of 3 triples and 1 of 2 runs of four are in the reference.
    assert score("BLEU", ["a b c d e"], ["a b c d x"]).metrics == approx({"bleu": 100 * 0.2**0.25})


def test_bleu_takes_any_number_of_references_for_each_example(score):
    targets = [["v w x y z", "a b c d e"], ["f g h i j k l m n o"]]
    # Every run is right, but 6 words for 15 earn a brevity penalty.
    expected = 100 * math.exp(1 - 15 / 6)

    assert score("BLEU", targets, ["a b c d e", "f"]).metrics == approx({"bleu": expected})


def test_rouge_takes_the_best_reference_and_ignores_the_order_of_sentences(score):
    scores = score("ROUGE", [["x", "a b . c d"], "e f g"], ["c d . a b", "E"])

    assert scores.metrics == approx({"rouge1": 75, "rouge2": 100 / 3, "rougelsum": 75})
    assert scores.standard_error == approx(25)


def test_edit_distance_counts_words_to_the_nearest_reference(score):
    scores = score("Edit Distance", [["x y z", "a b"], "a b c", "a b c d e"], ["A b", "a c", "x"])

    assert list(scores.metrics.items()) == [
        ("mean_edit", 2),
        ("median_edit", 1),
        ("min_edit", 0),
        ("max_edit", 5),
        ("sum_edit", 6),
    ]


def test_rouge_l_stems_words_and_takes_the_best_reference(score):
    scores = score("rougeL", [["x", "cats running"], "a b . c d"], ["Cat runs", "c d . a b"])
    assert scores.metrics == approx({"rougeL": 75})


def test_rouge_l_reads_every_script(score):
    scores = score("rougeL", ["東京都", "кошки running"], ["東京都", "кошки runs"])
    assert scores.metrics == approx({"rougeL": 100})
