"""A conversation that is too long for a decoder-only model."""

import random
from dataclasses import replace

import pytest

from promptmix.prompts.conversation import Conversation
from promptmix.system.errors import ModelError

from .chat_models import STOCK, call, chat_format, encode, result, text_of, tool, trained, turn

LONG = "the cat sat on 12 dögs 猫. " * 200
ASK, REPLY = turn("user", "Rain?"), turn("assistant", "no")
CALL = turn("assistant", "", tool_calls=[call(city="Oslo")])
LOSSES = ("dropped_demonstrations", "dropped_turns", "truncated_inputs", "too_long")


@pytest.fixture(scope="module")
def format(tmp_path_factory):
    return chat_format(tmp_path_factory.mktemp("model"), STOCK["qwen2_5"])


@pytest.fixture
def tokenised(format, monkeypatch):
    """The number of characters in each call of the tokenizer."""
    sizes, locate_all = [], format.tokenizer.locate_all

    def noting(texts):
        sizes.append(sum(len(piece) for pieces in texts for piece in pieces))
        return locate_all(texts)

    monkeypatch.setattr(format.tokenizer, "locate_all", noting)
    return sizes


def size(format, conversation):
    return len(encode(format, conversation)["input_ids"])


def lost(example):
    return [name for name in LOSSES if example[name]]


def test_the_most_demonstrations_stay(format):
    shown = [(f"cat {n} " * (n % 7 + 1), "yes") for n in range(300)]
    whole = Conversation([ASK, REPLY], demonstrations=shown)
    example = encode(format, whole, 2000)
    count = text_of(format, example).count("yes")
    kept, more = (replace(whole, demonstrations=shown[:n]) for n in (count, count + 1))
    assert example["input_ids"] == encode(format, kept)["input_ids"]
    assert size(format, more) > 2000 and lost(example) == ["dropped_demonstrations"]


def test_the_first_whole_turns_stay(format):
    system, exchange = turn("system", "Hi."), [ASK, CALL, result("Sunny"), REPLY]
    expected = encode(format, Conversation([system, *exchange * 3]))
    whole = Conversation([system, *exchange * 50], demonstrations=[("a", "b")])
    example = encode(format, whole, len(expected["labels"]) + 5)
    assert example["labels"] == expected["labels"][:-1]
    assert lost(example) == ["dropped_demonstrations", "dropped_turns"]


@pytest.mark.parametrize(
    "turns",
    [[ASK, REPLY] * 5000, [turn("user", LONG * 400), REPLY], [ASK, turn("assistant", LONG * 400)]],
    ids=["turns", "question", "answer"],
)
def test_what_will_not_fit_is_not_tokenised(format, tokenised, turns):
    encode(format, Conversation(turns), 200)
    assert 0 < sum(tokenised) < 100_000


def test_a_long_question_keeps_both_its_ends(format):
    example = encode(format, Conversation.of_pair(f"Read: {LONG}Who sat?", "no"), 500)
    assert "Read: the cat" in text_of(format, example) and "Who sat?" in text_of(format, example)
    assert 495 <= len(example["input_ids"]) <= 500
    assert (trained(format, example), lost(example)) == (["no<|im_end|>"], ["truncated_inputs"])


@pytest.mark.parametrize(
    "whole",
    [
        Conversation([turn("system", LONG), ASK, REPLY]),
        Conversation([ASK, REPLY], [tool(f"f{n}") for n in range(50)]),
        Conversation([ASK, CALL | {"weight": 0}, result(LONG), REPLY]),
    ],
)
def test_what_is_long_is_cut_and_the_question_stays(format, whole):
    example = encode(format, whole, 900)
    assert "Rain?" in text_of(format, example) and 500 < len(example["input_ids"]) <= 900
    assert (trained(format, example), lost(example)) == (["no<|im_end|>"], ["truncated_inputs"])


@pytest.mark.parametrize(
    "answer",
    [
        turn("assistant", LONG),
        turn("assistant", "no", reasoning_content=LONG),
        turn("assistant", "", tool_calls=[call(city=LONG)] * 2),
    ],
)
def test_an_answer_that_is_too_long_is_skipped(format, answer):
    example = encode(format, Conversation([ASK, answer]), 200)
    assert (example["input_ids"], example["labels"], lost(example)) == ([], [], ["too_long"])


def test_a_length_below_the_frame_is_refused(format):
    with pytest.raises(ModelError, match="5 tokens is too short"):
        format.check({"tokens": 5})


@pytest.mark.parametrize(
    ("name", "prompt_format"), [("smollm2", "chat"), ("qwen3", "chat"), ("qwen3", "completion")]
)
def test_a_cut_is_the_longest_start_of_the_whole_that_ends_an_answer(name, prompt_format, tmp_path):
    format, rng = chat_format(tmp_path, STOCK[name], prompt_format=prompt_format), random.Random(0)

    def text():
        words = rng.choice([LONG, "assistant " * 99])
        return words[rng.randrange(20) :][: rng.choice([3, 20, 150])].strip()

    shortened = 0
    for _ in range(100):
        turns = [turn(role, text()) for role in ("user", "assistant") * rng.randint(1, 20)]
        whole, limit = encode(format, Conversation(turns))["labels"], rng.randrange(100, 600)
        labels = [*whole, -100]
        ends = [n for n in range(1, len(labels)) if labels[n] == -100 != labels[n - 1]]
        fitting = [end for end in [*ends, len(whole)] if end <= limit]
        example = encode(format, Conversation(turns), limit)
        if fitting:
            assert example["labels"] == whole[: fitting[-1]]
            assert example["dropped_turns"] == (fitting[-1] < ends[-1])
            shortened += example["dropped_turns"]
        else:
            assert len(example["labels"]) <= limit and {"too_long", "truncated_inputs"} & {
                *lost(example)
            }
    assert shortened > 30
