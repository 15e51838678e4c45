from promptmix.segmenter.features import encode
from promptmix.segmenter.metadata import Metadata


def columns(text, **metadata):
    features = encode(text, Metadata({}, **metadata))[1]
    return ["".join(str(int(value)) for value in column) for column in features.T]


def test_units_are_case_sensitive_and_end_with_a_pad():
    assert encode("aA😀", Metadata({"a": 2, "😀": 3}))[0].tolist() == [2, 1, 3, 0]


def test_character_features_keep_their_order_and_position_features_follow():
    names = ("start_of_para", "numeric", "end_of_para", "space_before", "capitalized")

    assert columns("aÉ ٣²", features=names) == ["000100", "001000", "010000", "000010", "100000"]


def test_dictionary_features_lower_the_neighbours_only():
    assert columns("aBcAb", lexicon=frozenset({"ab", "abc"}), dictionary_reach=2) == [
        "100000",
        "100000",
        "000010",
        "001000",
    ]
