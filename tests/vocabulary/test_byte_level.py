"""Byte-level BPE on `fastokens` gives what `tokenizers` gives."""

import random
from types import SimpleNamespace

import fastokens
import pyarrow as pa
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

from promptmix.vocabulary.huggingface.byte_level import suits_byte_level_encoder
from promptmix.vocabulary.huggingface.pretrained import open_pretrained

LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# As in gpt-oss and Mistral's tekken.
BY_CASE = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BITS = [
    *" " * 12,
    *(" the", " Cat", " aB", " AB", " ABc", ". ", ",", ")", '"', "cat"),
    *"\n\n\t\r\x0b\x1c\x85\xa0\u180e\u2000\u2028\u200b\u3000\ufeff\0",
    *(
        "a",
        "the",
        "Cat",
        "'s",
        "'",
        "1",
        "234",
        "²",
        ".",
        "/",
        "?!",
        "e\u0301",
        "\u0301",
        "猫",
        "😀",
    ),
    *("\u1100", "\u1161", "<s>", "<s>>", "<", "s>", "<n>", "   "),
]


def texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(BITS, k=rng.choice([1, 5, 30, 90]))) for _ in range(count)]


def split(pattern):
    stages = [pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(False, use_regex=False)]
    return pre.Sequence(stages)


@pytest.fixture(scope="module")
def model():
    """Its merges cross every place at which a text might be wrongly cut."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre.ByteLevel(False, use_regex=False)
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts(0, 600), trainer)
    return tokenizer.model


def build(model, stage, normalizer=None, added=()):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.normalizer = stage, normalizer
    tokenizer.add_special_tokens(["<s>", "<s>>"])
    tokenizer.add_tokens(["<n>", "   ", "cat,", *added])
    return tokenizer


def open_tokenizer(tokenizer, folder):
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    (folder / "config.json").write_text('{"model_type": "llama"}')
    return open_pretrained(str(folder)).tokenizer


@pytest.mark.parametrize(
    "stage",
    [
        pre.ByteLevel(False),
        pre.Sequence([pre.Digits(True), pre.ByteLevel(False)]),
        *map(split, (LLAMA_3, BY_CASE, r"\S+ \S+|.")),
    ],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"normalizer": normalizers.NFC()}, {"added": [AddedToken("?!", rstrip=True)]}],
)
def test_ids_and_places_are_those_of_tokenizers(model, stage, options, tmp_path):
    reference = build(model, stage, **options)
    assert suits_byte_level_encoder(reference.to_str())
    quick, rng = open_tokenizer(reference, tmp_path / "model"), random.Random(1)
    split_texts, expected = [], []
    for text in filter(lambda text: len(text) > 3, texts(2, 200)):
        a, b, c, d = sorted(rng.sample(range(len(text) + 1), 4))
        split_texts.append([text[:a], text[a:b], text[b:c], text[c:d], text[d:]])
        # With markers, the places come from the offsets of `tokenizers`.
        spans = quick.locate_among([text], frozenset(), [(a, b), (c, d)])[1]
        expected.append((reference.encode(text).ids, [place for span in spans for place in span]))
    ids, sizes, places = (each.tolist() for each in quick.locate_all(split_texts))
    assert ids == [id_ for own, _ in expected for id_ in own]
    assert sizes == [len(own) for own, _ in expected]
    assert places == [place for _, own in expected for place in own]

    many = ["", *texts(2, 100), "", " "]
    for batch in ([], [""], many, list(filter(str.isascii, many))):
        column = pa.chunked_array([batch[:9], batch[9:]], pa.string())
        assert quick.encode_batch(column).to_pylist() == [reference.encode(t).ids for t in batch]


@pytest.mark.parametrize(
    "options",
    [
        {"stage": pre.ByteLevel(True)},
        {"stage": pre.Metaspace()},
        {"stage": pre.Sequence([pre.UnicodeScripts(), pre.ByteLevel(False)])},
        {"stage": None},
        {"normalizer": normalizers.Strip()},
    ],
)
def test_other_tokenizers_go_the_plain_way(model, options):
    tokenizer = build(model, **{"stage": pre.ByteLevel(False)} | options)
    assert not suits_byte_level_encoder(tokenizer.to_str())


def test_a_library_that_gives_other_ids_is_not_used(model, monkeypatch):
    other = fastokens.Tokenizer.from_json_str(build(model, split(LLAMA_3)).to_str())
    monkeypatch.setattr(fastokens, "Tokenizer", SimpleNamespace(from_json_str=lambda _: other))
    assert not suits_byte_level_encoder(build(model, pre.ByteLevel(False)).to_str())
