"""Every metric of words, in every script. The samples are model-written."""

import unicodedata

import pytest
from pytest import approx

# Five words, and the same with another last word, often by one accent or vowel mark.
SENTENCES = {
    "Russian": ("В городе весь день дождь", "В городе весь день снег"),  # noqa: RUF001
    "Greek": ("Σήμερα βρέχει στην πόλη πότε", "Σήμερα βρέχει στην πόλη ποτέ"),
    "Arabic": ("ذهب الولد إلى المدرسة اليوم", "ذهب الولد إلى المدرسة أمس"),
    "Hindi": ("यह मेरा सबसे अच्छा दिन", "यह मेरा सबसे अच्छा दान"),
    "Korean": ("오늘 서울에 비가 많이 온다", "오늘 서울에 비가 많이 왔다"),
    "Chinese": ("我今天想买", "我今天想卖"),
    "Japanese": ("ここはカギ", "ここはカキ"),
    "Thai": ("ดูปูที่นี่สิ", "ดูปูที่นี่สี"),
    "Vietnamese": ("Tôi rất yêu quý má", "Tôi rất yêu quý mà"),
    "French": ("Cet élève est très âgé", "Cet élève est très âge"),
}
ALL = "ROUGE, BLEU, Squad, Trivia QA, COQA F1, Span Squad, ReCoRD, Edit Distance, WER"
F1_KEYS = ("f1", "trivia_qa_f1", "coqa_f1", "span_squad_f1", "record_f1")


@pytest.mark.parametrize("language", SENTENCES)
def test_the_right_answer_is_perfect_however_its_accents_are_encoded(score, language):
    right, _ = SENTENCES[language]
    metrics = score(f"{ALL}, CER", [right], [unicodedata.normalize("NFD", right)]).metrics

    errors = {key for key in metrics if key.endswith(("_edit", "wer", "cer"))}
    assert metrics == approx({key: 0 if key in errors else 100 for key in metrics})


@pytest.mark.parametrize("language", SENTENCES)
def test_one_wrong_word_in_five(score, language):
    right, wrong = SENTENCES[language]
    metrics = score(ALL, [right], [wrong]).metrics

    expected = dict.fromkeys(["rouge1", "rougelsum", *F1_KEYS], 80)
    expected |= {"rouge2": 75, "bleu": 100 * 0.2**0.25, "em": 0, "mean_edit": 1, "wer": 20}
    assert {key: metrics[key] for key in expected} == approx(expected)


@pytest.mark.parametrize(
    ("target", "prediction"),
    [
        ("Москва", "«москва»"),
        ("北京", "北京。"),
        ("दिल्ली", "दिल्ली।"),
        ("القاهرة", "القاهرة؟"),
        ("İzmir", "izmir"),
        ("東京2020", "東京２０２０"),
        ("ดูปู", "ดู\u200bปู"),
    ],
)
def test_case_punctuation_and_variant_forms_are_ignored(score, target, prediction):
    metrics = score("Squad, Trivia QA, ROUGE, WER, CER", [target], [prediction]).metrics

    assert [metrics[key] for key in ("em", "trivia_qa_em", "rouge1")] == [100] * 3
    assert (metrics["wer"], metrics["cer"]) == (0, 0)


def test_character_errors_are_counted_in_the_script_itself(score):
    assert score("CER", ["我今天。想买"], ["我今天想卖"]).metrics == {"cer": 20}
    assert score("CER", ["наш брать"], ["наш брат"]).metrics == approx({"cer": 100 / 9})


def test_an_english_task_keeps_t5s_words_except_for_an_answer_in_another_script(score):
    # To t5, "naïve" is the two words "na" and "ve".
    english, guess = "the naïve cat of the café", "the cat of the café"

    assert score("ROUGE", [english], [guess]).metrics["rouge1"] == approx(100 * 10 / 12)
    both = score("ROUGE", [english, "the word да"], [guess, "the word нет"])
    assert both.metrics["rouge1"] == approx(50 * (10 / 12 + 2 / 3))
