"""The shape `text`, from drawn texts, against what tokenising the texts by hand gives."""

import random

import pytest

import promptmix
from promptmix.examples.lazy import LazySplit

from .model import NO_LOSS, SentencePieceTokens
from .test_against_the_model import unpacked

WORDS = ["the", "film", "was", "good.", "late\n", "again\n\n", "{{x}}", "|||"]
TOML = '[datasets.web]\nshape = "text"\npiece_length = 60'


@pytest.fixture(params=range(3))
def texts(request):
    rng = random.Random(request.param)
    counts = [2, 400, *(rng.randint(2, 60) for _ in range(20))]
    return [" ".join(rng.choices(WORDS, k=count)).strip() for count in counts]


@pytest.fixture
def sheet(write_experiment, texts):
    return write_experiment(rows={"web": [{"text": t} for t in texts]}, templates={}, toml=TOML)


def in_order(sheet, **options):
    return sorted(promptmix.stream("train", sheet, epochs=1, **options), key=lambda x: x["row"])


def test_an_encoder_decoder_continues_a_prefix_of_each_piece(sheet, texts, sample_vocabulary):
    examples, tokens = in_order(sheet), SentencePieceTokens(sample_vocabulary)
    pairs = [(x["inputs_pretokenized"], x["targets_pretokenized"]) for x in examples]
    assert "".join(map("".join, pairs)) == "".join(texts)
    assert all(a.strip() and b.strip() and len((a + b).rstrip()) <= 60 for a, b in pairs)
    expected = [tokens.encode(*pair) for pair in pairs]
    assert [(list(x["inputs"]), list(x["targets"])) for x in examples] == expected
    assert promptmix.plan("train", experiment=sheet).tasks[0].rate == len(pairs)


def test_a_decoder_has_the_loss_on_every_token_and_stops_only_at_the_end(sheet, texts, tiny_chat):
    from transformers import AutoTokenizer

    tokenizer, examples = AutoTokenizer.from_pretrained(tiny_chat), in_order(sheet, model=tiny_chat)
    assert all(list(x["labels"]) == [NO_LOSS, *x["input_ids"][1:]] for x in examples)
    written = " ".join(tokenizer.decode(x["input_ids"][1:]) for x in examples)
    *found, rest = written.split(tokenizer.eos_token)
    assert ([text.split() for text in found], rest) == ([text.split() for text in texts], "")

    options = {"batch_size": 2, "lengths": {"tokens": 64}, "model": tiny_chat, "epochs": 1}
    batched = (x for batch in promptmix.batches("train", sheet, **options) for x in unpacked(batch))
    assert sorted(ids for ids, _ in batched) == sorted(list(x["input_ids"]) for x in examples)


def test_lengths_that_would_cut_the_pieces_are_refused(write_experiment):
    rows = {"web": [{"text": "the film was good " * 500}]}
    sheet = write_experiment(rows=rows, templates={}, toml='[datasets.web]\nshape = "text"')
    with pytest.raises(promptmix.PromptmixError, match=r"web_text.*piece_length = \d\d\b"):
        next(promptmix.batches("train", sheet, batch_size=2, lengths={"inputs": 64, "targets": 16}))


def test_text_without_spaces_is_divided_too(write_experiment):
    text = "".join(map(chr, range(0x4E00, 0x4F00)))
    sheet = write_experiment(
        rows={"web": [{"text": text}, {"text": None}]}, templates={}, toml=TOML
    )
    examples = in_order(sheet, text_only=True)
    pieces = [x["inputs_pretokenized"] + x["targets_pretokenized"] for x in examples]
    assert (len(pieces), "".join(pieces).replace(" ", "")) == (5, text)


def test_check_finds_no_fault_and_no_text_becomes_a_turn(sheet, tiny_chat, cli, tmp_path):
    found = cli("check", "-e", sheet, "--model", tiny_chat, "--json", "--workers", 1).json
    assert "constant-input" not in [finding["code"] for finding in found["findings"]]
    done = cli("export", "train", "-e", sheet, "--schema", "messages", "--out", tmp_path / "out")
    assert done.status and "plain text" in done.err


def test_a_decoder_is_scored_on_continuing_the_prefix(write_experiment, tiny_chat):
    sheet = write_experiment(rows={"web": [{"text": "good film"}]}, templates={}, toml=TOML)
    split = LazySplit(promptmix.load(sheet).with_model(tiny_chat).tasks["web_text"], "train")
    context, answer = split.format.encoder.encode(split.conversations([0])[0])
    decode = split.format.tokenizer.decode
    assert (decode(context[1:].tolist()), decode(answer.tolist()).strip()) == ("good", "film")


def test_one_piece_that_would_be_cut_is_refused(write_experiment):
    rows = {"web": [{"text": f"film {n}"} for n in range(300)] + [{"text": "a film " * 100}]}
    sheet = write_experiment(rows=rows, templates={}, toml='[datasets.web]\nshape = "text"')
    with pytest.raises(promptmix.PromptmixError, match="1 of 301 sampled pieces"):
        next(promptmix.batches("train", sheet, batch_size=2, lengths={"inputs": 64, "targets": 64}))


@pytest.mark.parametrize("holdout", [1, 10, 25])
def test_a_holdout_takes_whole_texts(write_experiment, holdout):
    rng = random.Random(holdout)
    texts = [" ".join(f"{n}:{at}" for at in range(rng.randint(2, 60))) for n in range(30)]
    rows, toml = {"web": [{"text": t} for t in texts]}, f"{TOML}\nholdout = {holdout}"
    sheet = write_experiment(rows=rows, templates={}, toml=toml)

    trained, held = (
        [x["inputs_pretokenized"] + x["targets_pretokenized"] for x in in_order(sheet, split=split)]
        for split in ("train", "validation")
    )
    assert {x.partition(":")[0] for x in held}.isdisjoint(x.partition(":")[0] for x in trained)
    assert sorted(" ".join(trained + held).split()) == sorted(" ".join(texts).split())
    assert holdout <= len(held) < holdout + 8
