import dataclasses
import pickle
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import seqio
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec

import promptmix
from promptmix.registry.vocabulary import ShiftedVocabulary, SpecVocabulary
from promptmix.system.errors import VocabularyError
from promptmix.vocabulary import VocabularySpec, load_encoder
from promptmix.vocabulary.sentencepiece.download import model_path

ODD = [*" \n\t\r\x00\xa0\u0301\u2581語", "<n>", " <extra_id_0>", "<extra_id_7>", "cat", "....."]
TEXT = st.lists(st.sampled_from(ODD) | st.text(max_size=5), max_size=10).map("".join)
LAYOUTS = {
    "plain": {},
    "shifted": {"shift": 103, "extra_ids": 0},
    "shifted with newline": {"shift": 103, "extra_ids": 0, "newline": "<n>"},
}


@pytest.fixture(scope="module", params=LAYOUTS)
def vocabulary(request, t5):
    return SpecVocabulary(dataclasses.replace(t5, **LAYOUTS[request.param]))


@pytest.fixture(scope="module")
def in_tensorflow(vocabulary):
    """Encodes and decodes a batch, in a graph so that the model loads once."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def both_ways(texts):
        ids = vocabulary.encode_tf(texts)
        return ids, vocabulary.decode_tf(ids.to_tensor())

    def run(texts):
        ids, decoded = both_ways(texts)
        return ids.to_list(), [text.decode() for text in decoded.numpy()]

    return run


@pytest.fixture(scope="module")
def real_text(shared):
    files = [("ag_news/test", "text"), ("imdb/test", "text"), ("super_glue/cb/train", "premise")]
    tables = [(pq.read_table(shared / f"data/datasets/{f}.parquet"), name) for f, name in files]
    return [text for table, name in tables for text in table[name][:100].to_pylist()]


def in_python(vocabulary, texts):
    ids = [vocabulary.encode(text) for text in texts]
    return ids, [vocabulary.decode(row) for row in ids]


@settings(max_examples=40)
@given(texts=st.lists(TEXT, min_size=1, max_size=8))
def test_python_and_tensorflow_agree(vocabulary, in_tensorflow, texts):
    assert in_tensorflow(texts) == in_python(vocabulary, texts)


def test_python_and_tensorflow_agree_on_real_text(vocabulary, in_tensorflow, real_text):
    assert in_tensorflow(real_text) == in_python(vocabulary, real_text)


def test_t5_is_seqios_vocabulary_with_100_extra_ids(t5):
    ours = SpecVocabulary(t5)
    theirs = seqio.SentencePieceVocabulary(str(model_path(t5.model)), extra_ids=100)
    text = "<extra_id_0> a <extra_id_99>b c<extra_id_1>\n<extra_id_100>"

    for name in ["sp_model", "vocab_size", "extra_ids", "pad_id", "eos_id", "unk_id", "bos_id"]:
        assert getattr(ours, name) == getattr(theirs, name)
    assert in_python(ours, [text]) == in_python(theirs, [text])


def test_batches_of_real_text_get_seqios_ids(t5, real_text):
    theirs = seqio.SentencePieceVocabulary(str(model_path(t5.model)), extra_ids=100)

    encoded = load_encoder(t5).encode_batch(pa.array(real_text))

    assert encoded.to_pylist() == [theirs.encode(text) for text in real_text]


def test_a_scalar_in_tf_data(t5):
    vocabulary = ShiftedVocabulary(model_path(t5.model), newline="<n>")

    [ids] = tf.data.Dataset.from_tensors("Hello\n Hello").map(vocabulary.encode_tf)

    assert (ids.dtype, ids.numpy().tolist()) == (tf.int32, [8877, 102, 8877])


def test_both_decoders_name_reserved_ids_skip_padding_and_stop_at_eos(t5):
    vocabulary = ShiftedVocabulary(model_path(t5.model), newline="<n>")
    ids = [8877, -100, 0, 102, 2, 104, 99_999, -1, 1, 8877]
    text = "Hello\n <extra_id_0> <reserved_104> ⁇  ⁇ "

    assert vocabulary.decode(ids) == text
    assert vocabulary.decode_tf(tf.constant(ids, tf.int64)).numpy().decode() == text


def test_pickling_comparing_and_hashing_need_no_model(tmp_path):
    vocabulary = ShiftedVocabulary(tmp_path / "absent.model")
    same = SpecVocabulary(VocabularySpec.from_file(tmp_path / "absent.model", shift=103))

    assert {pickle.loads(pickle.dumps(vocabulary)), same} == {vocabulary}
    assert vocabulary != ShiftedVocabulary(tmp_path / "absent.model", newline="<n>")
    with pytest.raises(VocabularyError, match="cannot read"):
        vocabulary.encode("text")


def equal_both_ways(one, other):
    answers = {one == other, other == one, not one != other, not other != one}  # noqa: SIM202
    assert len(answers) == 1
    return answers.pop()


def test_the_same_ids_are_equal_wherever_the_file_lies(sample_vocabulary, tmp_path):
    copy = shutil.copy(sample_vocabulary, tmp_path / "copy.model")
    plain = SpecVocabulary(VocabularySpec(sample_vocabulary, extra_ids=100))

    assert equal_both_ways(plain, seqio.SentencePieceVocabulary(str(copy), 100))
    assert equal_both_ways(
        plain, seqio.SentencePieceVocabulary(plain.sentencepiece_model_file, 100)
    )
    assert len({ShiftedVocabulary(sample_vocabulary), ShiftedVocabulary(copy)}) == 1
    assert not hasattr(ShiftedVocabulary(copy), "sentencepiece_model_file")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"extra_ids": 100}, {}),
        ({"extra_ids": 100}, {"extra_ids": 100, "reverse_extra_ids": False}),
        ({}, {"normalizer_spec_overrides": NormalizerSpec(add_dummy_prefix=False)}),
        ({"shift": 103}, {"extra_ids": 103}),
    ],
)
def test_other_ids_are_unequal(sample_vocabulary, ours, theirs):
    ours = SpecVocabulary(VocabularySpec(sample_vocabulary, **ours))
    theirs = seqio.SentencePieceVocabulary(str(sample_vocabulary), **theirs)

    assert ours.encode("a <extra_id_0>") != theirs.encode("a <extra_id_0>")
    assert not equal_both_ways(ours, theirs)
    assert not equal_both_ways(ours, seqio.ByteVocabulary())


def test_the_same_model_without_the_newline_rule_is_unequal(sample_vocabulary, tmp_path):
    ours = ShiftedVocabulary(sample_vocabulary, newline="<n>")
    (tmp_path / "saved.model").write_bytes(ours.sp_model)
    theirs = seqio.SentencePieceVocabulary(str(tmp_path / "saved.model"))

    assert ours.encode("a\nb") != theirs.encode("a\nb")
    assert not equal_both_ways(ours, theirs)


@pytest.mark.parametrize("members", [["greet", "train"], ["train", "greet"]])
def test_a_stock_task_joins_our_mixture(seqio, write_experiment, sample_vocabulary, members):
    promptmix.register(write_experiment())
    stock = seqio.SentencePieceVocabulary(str(sample_vocabulary))
    rows = tf.data.Dataset.from_tensors({"inputs": "Greet me", "targets": "Hello"})
    # A mixture compares each task with the first by name.
    name = "a_greet" if members[0] == "greet" else "z_greet"
    seqio.TaskRegistry.add(
        name,
        source=seqio.FunctionDataSource(lambda split, shuffle_files, seed=None: rows, ["train"]),
        preprocessors=[seqio.preprocessors.tokenize, seqio.preprocessors.append_eos_after_trim],
        output_features={"inputs": seqio.Feature(stock, False), "targets": seqio.Feature(stock)},
    )
    mixture = seqio.Mixture("both", [m.replace("greet", name) for m in members], default_rate=1)

    examples = mixture.get_dataset({"inputs": 32, "targets": 32}, seed=0).take(60)

    pairs = {(stock.decode(x["inputs"]), tuple(x["targets"].numpy())) for x in examples}
    assert ("Greet me", (*stock.encode("Hello"), 1)) in pairs
    assert {text for text, _ in pairs} > {"Greet me", "Say it"}
    assert (mixture.tasks[0].name == name) == (members[0] == "greet")


def test_span_corruption_finds_sentinels_in_the_extra_ids(
    seqio, write_experiment, sample_vocabulary
):
    import tensorflow as tf
    from t5.data.preprocessors import noise_span_to_unique_sentinel

    promptmix.register(write_experiment(toml="vocabulary_shift = 103\nvocabulary_extra_ids = 100"))
    vocabulary = seqio.get_mixture_or_task("train").output_features["targets"].vocabulary
    plain = promptmix.ShiftedVocabulary(sample_vocabulary)
    assert vocabulary == promptmix.ShiftedVocabulary(sample_vocabulary, extra_ids=100) != plain
    assert (vocabulary.extra_ids, vocabulary.vocab_size) == (100, plain.vocab_size + 100)

    ids = plain.encode("the film was good")
    assert vocabulary.encode("the film was good") == ids
    noise = [place in (0, len(ids) - 1) for place in range(len(ids))]
    masked = noise_span_to_unique_sentinel(tf.constant(ids), tf.constant(noise), vocabulary, ())
    first, *_, last = vocabulary.decode(masked.numpy().tolist()).split()
    assert (first, last) == ("<extra_id_0>", "<extra_id_1>")
