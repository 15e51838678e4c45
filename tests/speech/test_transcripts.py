import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptmix.speech.ctc import CharacterLabels
from promptmix.speech.options import LABELS
from promptmix.speech.transcripts import normalize_transcript


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("Mrs. Hale", "missus hale"),
        ("8:00", "eight"),
        ("£5", "five pounds"),
        ("50%", "fifty percent"),
        ("at 10:30, or 08:00", "at ten thirty or eight"),
        ("£1.01 or €2", "one pound one penny or two euros"),
        ("$2.50, $2.5, $.05", "two dollars fifty cents two dollars fifty cents five cents"),
        ("$1, $0, $3,000.", "one dollar zero dollars three thousand dollars"),
        ("$2.5 Million", "two point five million dollars"),
        (
            "3.14 123,456",
            "three point fourteen one hundred twenty three thousand four hundred fifty six",
        ),
        ("1st, 22nd, 101st, 12th", "first twenty second one hundred first twelfth"),
        ("1984 1900 1905", "nineteen eighty four nineteen hundred nineteen oh five"),
        ("1000 2000 2005 2010", "one thousand two thousand two thousand five twenty ten"),
        ("007 0", "zero zero seven zero"),
        ("1000000001 2000000000", "one zero zero zero zero zero zero zero zero one two billion"),
        ("Dr. Drs. St.John dr co-op", "doctor doctors saint john dr co op"),
        ("la 🎵 la", "la la"),
        ("R&D + MP3", "r and d plus mp three"),
        (" Café\N{EM DASH}it\N{RIGHT SINGLE QUOTATION MARK}s\tnaïve\x07\n", "cafe it's naive"),
    ],
)
def test_transcripts_are_written_as_spoken(written, spoken):
    assert normalize_transcript(written) == spoken


def test_the_labels_decide_what_stays():
    assert (
        normalize_transcript("It's well-read & dry.", " -.adeilnrstw") == "it s well-read and dr."
    )


@given(st.text(max_size=20) | st.text("01$£.,:' st", max_size=20))
def test_any_text_becomes_labels_and_then_stays(text):
    labels, normal = CharacterLabels(LABELS), normalize_transcript(text)

    assert labels.decode(labels.encode(normal)) == normal == normalize_transcript(normal)


def test_ids_are_positions_and_the_blank_follows_them():
    labels = CharacterLabels(LABELS)

    assert (labels.encode("a z'"), labels.blank_id) == ([1, 0, 26, 27], 28)
    assert labels.decode([1, 28, 1]) == "aa"
    with pytest.raises(ValueError, match="has 'A', which the labels lack"):
        labels.encode("Ab")


def test_a_fraction_or_power_does_not_join_the_number_before_it():
    assert normalize_transcript("5½ or 5²") == "five one two or five two"
