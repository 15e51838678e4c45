import pytest
from pytest import approx

from promptmix.system.errors import ExperimentError


def test_rates_are_of_the_corpus_not_means_of_clips(score):
    scores = score("WER, CER", ["a b c d", "e"], ["a b c d", "x y"])

    assert scores.metrics == approx({"wer": 100 * 2 / 5, "cer": 100 * 3 / 8})
    # The clips are 1.6 edits below and above what the rate predicts for their lengths.
    assert scores.standard_error == approx(100 * 3.2 / 5)


def test_both_sides_are_normalised(score):
    scores = score("WER, CER", ["Mr. Li paid five pounds"], [" mister LI paid £5."])

    assert scores.metrics == {"wer": 0, "cer": 0}


def test_the_nearest_reference_counts_and_silence_is_all_deletions(score):
    assert score("WER", [["x y z", "a b"], "c d"], ["a b", ""]).metrics == {"wer": 50}


def test_a_number_without_a_name_is_only_wrong(score):
    assert score("WER", ["one"], ["1" + "0" * 50]).metrics == {"wer": 5000}


def test_targets_without_words_are_refused(score):
    with pytest.raises(ExperimentError, match="cannot be scored by WER: its targets hold no words"):
        score("WER", ["?"], ["a"])
