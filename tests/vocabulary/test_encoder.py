import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

from promptmix.system.errors import VocabularyError
from promptmix.vocabulary import VocabularySpec, create_text_encoder, load_encoder


@pytest.mark.parametrize("options", [{}, {"model_type": "bpe"}])
def test_ids_from_two_on_move_up(train, options):
    plain = SentencePieceProcessor(str(train(**options)))
    encoder = create_text_encoder("sentencepiece", train(**options))
    text = "the cat\nsat on Ω <reserved_104> <speech>"

    assert encoder.encode(text) == [id_ + 103 for id_ in plain.encode(text)]
    assert (encoder.pad_id, encoder.eos_id, encoder.unk_id) == (0, 1, 105)
    assert encoder.vocab_size == plain.vocab_size() + 103


def test_the_presets_of_t5(t5):
    plain, shifted = load_encoder(t5), load_encoder(VocabularySpec.parse("t5-shifted", Path()))
    text = "Hello <extra_id_0> <extra_id_99>"

    assert (plain.vocab_size, plain.encode(text)) == (32_100, [8774, 32_099, 32_000])
    assert (shifted.vocab_size, shifted.encode(text)) == (32_103, [8877, 2, 101])


@pytest.mark.parametrize(("options", "id_"), [({}, 102), ({"user_defined_symbols": "<n>"}, 106)])
def test_a_line_feed_takes_the_models_piece_or_a_reserved_id(train, options, id_):
    encoder = create_text_encoder("sentencepiece_newline", train(**options))
    text = "the cat\n\nsat\n on"

    assert encoder.encode(text).count(id_) == 3
    assert encoder.decode(encoder.encode(text)) == text


def test_reserved_ids_decode_as_markers(train):
    encoder = create_text_encoder("sentencepiece", train())

    assert encoder.decode([2, 102, 103]) == "<extra_id_0> <reserved_102> <speech>"


def test_decoding_skips_padding_and_stops_at_eos(train):
    encoder = create_text_encoder("sentencepiece", train())
    cat = encoder.encode("cat")

    assert encoder.decode(np.array([0, *cat, -100, *cat, 1, *cat])) == "cat cat"
    assert encoder.decode([10**6, -1]) == encoder.decode([105, 105])


def test_the_fingerprint_follows_content_and_settings_but_not_the_path(train, tmp_path):
    def fingerprint(*arguments):
        return load_encoder(VocabularySpec.from_file(*arguments)).fingerprint

    with_piece = train(user_defined_symbols="<n>")
    different = [(train(),), (train(), 103), (with_piece,), (with_piece, 0, "<n>")]

    assert fingerprint(shutil.copy(train(), tmp_path)) == fingerprint(train())
    assert len({fingerprint(*arguments) for arguments in different}) == 4


def test_an_encoder_pickles_as_its_spec(train):
    encoder = load_encoder(VocabularySpec.from_file(train()))

    assert pickle.loads(pickle.dumps(encoder)) is encoder


def test_another_layout_is_refused(train):
    with pytest.raises(VocabularyError, match="they are '<unk>' and '<s>'"):
        create_text_encoder("sentencepiece", train(unk_id=0, bos_id=1, eos_id=2, pad_id=-1))


def test_a_newline_needs_a_piece_or_a_free_id(train):
    with pytest.raises(VocabularyError, match="no piece '<n>'"):
        load_encoder(VocabularySpec.from_file(train(), newline="<n>"))


@pytest.mark.parametrize("kept", [slice(0), slice(14), slice(5000), slice(3, None)])
def test_a_broken_file_is_named(train, tmp_path, kept):
    (tmp_path / "cut.model").write_bytes(train().read_bytes()[kept])

    with pytest.raises(VocabularyError, match=r"cut\.model is not a whole SentencePiece model"):
        create_text_encoder("sentencepiece", tmp_path / "cut.model")


def test_a_missing_file_and_a_wrong_type_are_named(tmp_path):
    with pytest.raises(VocabularyError, match=r"none\.model: cannot read"):
        create_text_encoder("sentencepiece", tmp_path / "none.model")
    with pytest.raises(VocabularyError, match="Did you mean 'sentencepiece'"):
        create_text_encoder("sentence_piece", tmp_path / "none.model")
