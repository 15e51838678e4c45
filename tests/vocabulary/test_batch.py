import dataclasses
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from promptmix.vocabulary import TextEncoder, VocabularySpec, load_encoder
from promptmix.vocabulary.sentencepiece.fast import batch, cache, phrases, rows
from promptmix.vocabulary.sentencepiece.fast.repeats import repeating_text
from promptmix.vocabulary.sentencepiece.fast.words import word_encoder

ODD = [
    *" \n\t\r\x0b\x0c\x00\x01\x7f\x85\xa0\xa8\xad\u0301\u0308\u2003\u200b\u2581\u3000\ufeff\ufffd",
    *"eA.?:<Ω語\ufb01\ufdfa\u1100\u1161😀",
    *["  ", " ", " ", ". ", "\r\n", "<n>", "</s>", "<unk>", " <extra_id_0>", "<extra_id_42>"],
    *["the", "cat", " on a", "café", "banana", "1999", "ab", "ba"],
]
FRAGMENTS = st.one_of(
    st.sampled_from(ODD),
    st.sampled_from(ODD),
    st.text(max_size=4),
    st.builds(str.__mul__, st.sampled_from([*".!0a-語", "ab", "ha"]), st.integers(2, 9)),
    st.builds(str.__mul__, st.sampled_from(["the", "cat ", "語", "語 "]), st.integers(80, 300)),
)
BATCHES = st.lists(st.lists(FRAGMENTS, max_size=14).map("".join), max_size=10)

# Training options, and whether words can be encoded apart under them.
MODELS = [
    ({}, True),
    ({"normalization_rule_name": "identity"}, True),
    ({"normalization_rule_name": "nfkc"}, True),
    ({"normalization_rule_name": "nfkc_cf"}, True),
    ({"normalization_rule_name": "nmt_nfkc_cf"}, True),
    ({"byte_fallback": True, "vocab_size": 320}, True),
    ({"user_defined_symbols": "<n>,ab,\n,\ufb01"}, True),
    ({"user_defined_symbols": "on a"}, False),
    ({"model_type": "bpe"}, False),
    ({"model_type": "char"}, False),
    ({"split_by_whitespace": False}, False),
    ({"add_dummy_prefix": False}, False),
    ({"remove_extra_whitespaces": False}, False),
    ({"treat_whitespace_as_suffix": True}, False),
]


@pytest.fixture(scope="module", autouse=True)
def cache_from_the_first_byte():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "WARM_UP_BYTES", 0)
        patch.setattr(batch, "SMALLEST_CACHED_BATCH", 0)
        patch.setattr(rows, "SLOWDOWN", 0)
        yield


def assert_exact(encoder, texts):
    """By words, by new phrases, and by phrases that are known."""
    array, expected = pa.array(texts, pa.string()), [encoder.encode(text) for text in texts]
    results = [encoder.encode_batch(array)]
    with repeating_text():
        results += [encoder.encode_batch(array), encoder.encode_batch(array)]
    for encoded in results:
        encoded.validate(full=True)
        assert encoded.to_pylist() == expected


@pytest.mark.parametrize("layout", [{}, {"shift": 103, "newline": "<n>", "extra_ids": 0}], ids=str)
@given(texts=BATCHES)
def test_odd_text_under_t5(t5, layout, texts):
    assert_exact(load_encoder(dataclasses.replace(t5, **layout)), texts)


@pytest.mark.parametrize(("options", "by_word"), MODELS, ids=str)
def test_odd_text_under_other_models(train, options, by_word):
    encoder = load_encoder(VocabularySpec.from_file(train(**options)))
    rng = random.Random(0)

    assert (word_encoder(encoder.processor) is not None) == by_word
    assert_exact(encoder, ["".join(rng.choices(ODD, k=rng.randrange(9))) for _ in range(3000)])


@pytest.mark.slow
@pytest.mark.parametrize("options", [options for options, by_word in MODELS if by_word], ids=str)
@settings(max_examples=300)
@given(texts=BATCHES)
def test_any_text_under_other_models(train, options, texts):
    assert_exact(load_encoder(VocabularySpec.from_file(train(**options))), texts)


@pytest.mark.parametrize("rule", ["61 20 62\t63", "20 62\t63", "78\t2581", "A\t20\nA 62\t63"])
def test_text_is_not_cut_inside_a_normalisation_rule(train, tmp_path, rule):
    (tmp_path / "rules.tsv").write_text(rule + "\n")
    model = train(normalization_rule_tsv=str(tmp_path / "rules.tsv"))
    encoder = load_encoder(VocabularySpec.from_file(model))

    assert word_encoder(encoder.processor) is None
    assert_exact(encoder, ["a ba", "cat\nba", "ax a", "a\na"])


def with_pieces(train, path, scores, user_defined=()):
    model = ModelProto.FromString(train().read_bytes())
    del model.pieces[3:]
    for piece, score in scores.items():
        model.pieces.add(piece=piece, score=score)
    for piece in user_defined:
        model.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
    path.write_bytes(model.SerializeToString())
    return TextEncoder(VocabularySpec.from_file(path))


@pytest.mark.parametrize("lead", [0, 1e-6, 1e-5, 1e-4])
@pytest.mark.parametrize("filler", ["c ", "語語語語語語語語語 "])
@pytest.mark.parametrize("slowdown", [0, 8])
def test_a_near_tie_follows_sentencepieces_rounding(
    train, tmp_path, monkeypatch, lead, filler, slowdown
):
    monkeypatch.setattr(rows, "SLOWDOWN", slowdown)
    scores = {"▁": -2, "c": -9.7, "▁a": -3.3, "bb": -4.4 + lead, "▁ab": -5.1, "b": -2.6}
    encoder = with_pieces(train, tmp_path / "tied.model", scores)
    texts = [filler * count + "abb c" for count in [*range(60), *range(100, 6000, 370)]]

    assert len({tuple(encoder.encode(text)[-4:]) for text in texts}) == 2
    assert_exact(encoder, texts)
    # A word too long for the cache adds to the running score like any other.
    assert_exact(encoder, ["c" * count + " abb" for count in range(100, 3000, 170)])


@pytest.mark.parametrize("seed", range(12))
def test_random_models_full_of_ties(train, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(batch, "BYTES_PER_STEP", 3000)
    monkeypatch.setattr(batch, "BYTES_PER_PART", 700)
    rng = random.Random(seed)

    def word(letters, longest):
        return "".join(rng.choices(letters, k=rng.randint(1, longest)))

    # Few bits make sums that lie halfway between two float32s.
    noise, scale = rng.choice([2**-8, 2**-11, 2**-14, 1e-4]), rng.choice([0.1, 3, 400, 1e5])
    pieces = ["▁", "a", "b", *(rng.choice(["", "▁"]) + word("aab語", 4) for _ in range(60))]
    scores = {piece: -scale * len(piece) - noise * rng.randrange(8) for piece in pieces}
    encoder = with_pieces(train, tmp_path / "tied.model", scores, ["u", "▁u"])
    words = [word("aaabbu語", rng.choice([2, 6, 6, 20])) for _ in range(200)] + [word("ab", 400)]
    texts = [" ".join(rng.choices(words, k=int(3000 ** rng.random()))) for _ in range(40)]

    assert_exact(encoder, texts)


@pytest.mark.parametrize("seed", range(6))
def test_a_known_phrase_follows_the_rounding_of_its_new_place(train, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(phrases, "MOST_BYTES", 2**26 if seed % 2 else 5000)
    rng = random.Random(seed)
    scale = [0.1, 3, 400][seed % 3]
    pieces = ["▁", "a", "b", ".", "▁a", "▁b", "ab", "ba", "▁ab", "aba", "b.", "ab."]
    scores = {piece: -scale * len(piece) - 2**-14 * rng.randrange(8) for piece in pieces}
    encoder = with_pieces(train, tmp_path / "tied.model", scores)
    words = ["".join(rng.choices("ab", k=rng.randint(1, 6))) for _ in range(40)] + ["語", ""]
    sentences = [" ".join(rng.choices(words, k=rng.randint(1, 30))) for _ in range(30)]
    sentences += ["ab" * 200, "a ▁ b"]

    with repeating_text():
        for _ in range(5):
            rows = [rng.choices(sentences, k=int(60 ** rng.random())) for _ in range(20)]
            texts = [rng.choice([". ", "\n", ".\n\n", "? "]).join(row) for row in rows]
            encoded = encoder.encode_batch(pa.array(texts))
            assert encoded.to_pylist() == [encoder.encode(text) for text in texts]


def test_phrases_with_the_same_length_start_middle_and_end_are_told_apart(t5):
    line = "the quick brown fox jumps over the lazy dog and runs into the wood"
    texts = [f"{line[:place]}Z{line[place + 1 :]}. {line}" for place in range(len(line))]

    assert_exact(load_encoder(t5), texts)


def test_a_known_phrase_is_not_cut_into_words_again(train, monkeypatch):
    encoder = TextEncoder(VocabularySpec.from_file(train()))
    texts = ["on a mat. the cat sat.", "the cat sat.\non a mat."]

    with repeating_text():
        encoder.encode_batch(pa.array(texts[:1]))
        monkeypatch.setattr(cache.WordCache, "look_up", None)
        encoded = encoder.encode_batch(pa.array(texts[1:]))

    assert encoded.to_pylist() == [encoder.encode(texts[1])]


def test_words_that_differ_in_one_byte_or_in_length_are_told_apart(t5):
    stem = "the\x00quick\x00brown\x00fox" * 8
    words = [stem[:size] + end for size in range(140) for end in ["", "s", "é", "\x00"]]
    words += ["\x00" * size + end for size in range(20) for end in ["", "a"]]
    words += [stem[:place] + "Z" + stem[place + 1 : 130] for place in range(130)]

    for _ in range(2):
        assert_exact(load_encoder(t5), words)


def test_a_tie_or_a_long_word_does_not_send_its_row_to_sentencepiece(t5, monkeypatch):
    monkeypatch.setattr(rows, "SLOWDOWN", 8)
    encoder = load_encoder(t5)
    prose = "Hello. Hello\nHello " * 200
    texts = [prose, "", f"{prose}....... {'x' * 300} {prose}", "x" * 300, "a ▁"]
    expected, sent = [encoder.encode(text) for text in texts], []
    encode = encoder.processor.encode
    monkeypatch.setattr(encoder.processor, "encode", lambda row: sent.append(row) or encode(row))

    assert encoder.encode_batch(pa.array(texts)).to_pylist() == expected
    assert [row.decode() for row in sent] == texts[3:]


@pytest.mark.parametrize("separator", [" ", ""])
def test_a_long_text_takes_memory_in_proportion(train, monkeypatch, separator):
    monkeypatch.setattr(batch, "BYTES_PER_STEP", 2000)
    monkeypatch.setattr(batch, "BYTES_PER_PART", 1000)
    encoder = TextEncoder(VocabularySpec.from_file(train()))
    text = separator.join(random.Random(0).choices(["the", "banana", "1999", "語語"], k=5000))
    expected = encoder.encode(text)
    assert_exact(encoder, [text[:3000]])
    # It would take 70 to 100 times the text, out of tracemalloc's sight.
    monkeypatch.setattr(encoder.processor, "encode", None)
    texts = pa.array([text])

    tracemalloc.start()
    encoded = encoder.encode_batch(texts)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert encoded.to_pylist() == [expected]
    assert peak < 25 * texts.nbytes


def test_threads_can_share_an_encoder(train):
    encoder = TextEncoder(VocabularySpec.from_file(train()))
    batches = [[f"the {n}a{i}" for n in range(300)] for i in range(24)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_exact, [encoder] * len(batches), batches))


def test_any_array_of_strings_with_or_without_eos(train, monkeypatch):
    monkeypatch.setattr(batch, "BYTES_PER_STEP", 5)
    encoder = load_encoder(VocabularySpec.from_file(train()))
    texts = ["the cat", "", "café. a", "sat", ""]
    arrays = [
        pa.array(["mat", *texts, "on"])[1:-1],
        pa.array(texts, pa.large_string()),
        pa.chunked_array([texts[:2], [], texts[2:]]),
    ]

    for array in arrays:
        encoded = encoder.encode_batch(array, eos=True)
        assert encoded.type == pa.list_(pa.int32())
        assert encoded.to_pylist() == [[*encoder.encode(text), 1] for text in texts]
    with pytest.raises(ValueError, match="1 null"):
        encoder.encode_batch(pa.array(["a", None]))


@pytest.mark.parametrize("stem", ["", "banana" * 30], ids=["short words", "long words"])
def test_the_cache_stays_within_its_limit(train, monkeypatch, stem):
    monkeypatch.setattr(cache, "TABLE_BITS", 11)
    encoder = TextEncoder(VocabularySpec.from_file(train()))
    assert_exact(encoder, ["the cat"])

    tracemalloc.start()
    for start in range(0, 3000, 50):
        texts = [f"the {stem}{number}" for number in range(start, start + 50)]
        assert encoder.encode_batch(pa.array(texts)).to_pylist() == list(map(encoder.encode, texts))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held < 150_000


def test_neither_pandas_nor_tensorflow_is_imported(train):
    code = f"""
import sys, numpy as np, pyarrow as pa
from promptmix.vocabulary import create_text_encoder
buffers = [None, pa.py_buffer(np.int32([0, 240_000])), pa.py_buffer(b"cat " * 60_000)]
texts = pa.Array.from_buffers(pa.string(), 1, buffers)
create_text_encoder("sentencepiece", {str(train())!r}).encode_batch(texts)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"pandas", "tensorflow"} & set(loaded) == set()


@pytest.mark.parametrize("datasets", ["ag_news", pytest.param("**", marks=pytest.mark.slow)])
def test_real_text(t5, shared, datasets):
    files = sorted(shared.glob(f"data/datasets/{datasets}/*.parquet"))
    assert files
    for file in files:
        for column in pq.ParquetFile(file).read().columns:
            if column.type == pa.string():
                assert_exact(load_encoder(t5), column.drop_null().to_pylist())
