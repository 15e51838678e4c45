from promptmix.segmenter.features import Config, Metadata, encode


def columns(text, lexicon=(), **config):
    features = encode(text, Metadata({}, Config(**config), frozenset(lexicon)))[1]
    return ["".join(str(int(value)) for value in column) for column in features.T]


def test_units_are_case_sensitive_and_end_with_a_pad():
    assert encode("aA😀", Metadata({"a": 2, "😀": 3}, Config()))[0].tolist() == [2, 1, 3, 0]


def test_character_features_keep_their_order_and_position_features_follow():
    names = ("start_of_para", "numeric", "end_of_para", "space_before", "capitalized")

    assert columns("aÉ ٣²", feat_funcs=names) == ["000100", "001000", "010000", "000010", "100000"]


def test_dictionary_features_lower_the_neighbours_only():
    assert columns("aBcAb", ["ab", "abc"], use_dictionary=True, num_dict_feat=2) == [
        "100000",
        "100000",
        "000010",
        "001000",
    ]
