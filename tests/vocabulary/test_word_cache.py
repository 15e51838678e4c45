"""The short cut for byte-level BPE gives what `tokenizers` gives."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

from promptmix.vocabulary.huggingface.model_tokenizer import _Backend
from promptmix.vocabulary.huggingface.word_cache import PATTERNS, _find_cuts, allows_word_cache
from promptmix.vocabulary.repeats import repeating_text

LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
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


def rules(model, stage, normalizer=None, added=()):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.normalizer = stage, normalizer
    tokenizer.add_special_tokens(["<s>", "<s>>"])
    tokenizer.add_tokens(["<n>", "   ", "cat,", *added])
    return json.loads(tokenizer.to_str())


@pytest.mark.parametrize(
    "stage",
    [
        pre.ByteLevel(False),
        pre.Sequence([pre.Digits(True), pre.ByteLevel(False)]),
        *map(split, (LLAMA_3, *PATTERNS[5::5], PATTERNS[-1])),
    ],
)
@pytest.mark.parametrize("normalizer", [None, normalizers.NFC()])
def test_ids_and_places_are_those_of_the_plain_way(model, stage, normalizer):
    quick, plain = (_Backend(rules(model, stage, normalizer)) for _ in range(2))
    assert quick.words is not None
    plain.words, rng = None, random.Random(1)
    for text in texts(2, 250):
        assert quick.locate(text, ())[0].tolist() == plain.rust.encode(text).ids
        # NFC gives a joined character the place of its first part.
        if normalizer is None:
            a, b, c, d = sorted(rng.choices(range(len(text) + 1), k=4))
            spans = [(a, b), (c, d)]
            assert quick.locate(text, spans)[1] == plain.locate(text, spans)[1]

    many = ["", *texts(2, 250), "", " "]
    column = pa.chunked_array([pa.array(many)[1:100], many[100:]])
    ids = _Backend(rules(model, stage, normalizer)).words.encode_batch(column)
    assert ids.to_pylist() == [plain.rust.encode(text).ids for text in many[1:]]


@pytest.mark.parametrize("batch", [[""], ["", ""], [" "], ["a "], ["a", " a"]])
def test_batches_of_a_few_bytes(model, batch):
    backend = _Backend(rules(model, pre.ByteLevel(False)))
    ids = backend.words.encode_batch(pa.array(batch))
    assert ids.to_pylist() == [backend.rust.encode(text).ids for text in batch]


def test_a_batch_is_never_cut_after_whitespace():
    spaces = [*filter(str.isspace, map(chr, range(0x10000))), "\u180e"]
    for text, cuts in (("".join(f"{space} " for space in spaces), []), ("a é 猫 ", [1, 4, 8])):
        assert np.flatnonzero(_find_cuts(np.frombuffer(text.encode(), np.uint8))).tolist() == cuts


@pytest.mark.parametrize("stage", [pre.ByteLevel(False), split(LLAMA_3), split(PATTERNS[-1])])
def test_text_that_comes_again_in_other_surroundings(model, stage):
    backend, rng = _Backend(rules(model, stage)), random.Random(3)
    bits = [bit for bit in BITS if "\n" not in bit and "<" not in bit and bit != "   "]
    rows = ["".join(rng.choices(bits, k=rng.randrange(60))) for _ in range(150)]

    with repeating_text():
        for template in ("{}", "a\n{} \nthe cat", "the Cat. {} a?", "<s> \n {}\n\n a"):
            for text in map(template.format, rows):
                assert backend.locate(text, ())[0].tolist() == backend.rust.encode(text).ids


@pytest.mark.parametrize(
    "options",
    [
        {"stage": pre.ByteLevel(True)},
        {"stage": pre.ByteLevel(False, use_regex=False)},
        {"stage": split(r"\w+ \w+|.")},
        {"stage": pre.Metaspace()},
        {"stage": None},
        {"normalizer": normalizers.Strip()},
        {"added": ["a b"]},
        {"added": [AddedToken("<r>", rstrip=True)]},
    ],
)
def test_other_tokenizers_go_the_plain_way(model, options):
    assert not allows_word_cache(rules(model, **{"stage": pre.ByteLevel(False)} | options))
