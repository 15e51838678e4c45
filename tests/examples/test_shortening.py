import random
from dataclasses import replace

import pytest

from promptmix.examples.chat.completion import CompletionEncoder
from promptmix.examples.chat.templated import ChatEncoder
from promptmix.examples.cutting.shortening import Attempt, Shortener
from promptmix.examples.cutting.turns import Truncation
from promptmix.prompts.conversation import Conversation
from promptmix.system.errors import ModelError

from .chat_models import STOCK, call, open_model, result, tool, trained, turn

LONG = "the cat sat on 12 dögs 猫. " * 200
ASK, REPLY = turn("user", "Rain?"), turn("assistant", "no")
CALL = turn("assistant", "", tool_calls=[call(city="Oslo")])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return open_model(tmp_path_factory.mktemp("model"), STOCK["qwen3"])


@pytest.fixture
def encoder(model):
    """It notes the tokens of all that it encodes."""
    encoder = ChatEncoder(model, None)
    encode, encoder.sizes = encoder.encode, []

    def noting(conversation):
        encoded = encode(conversation)
        encoder.sizes.append(len(encoded.ids))
        return encoded

    encoder.encode = noting
    return encoder


def size(encoder, conversation):
    return len(encoder.encode(conversation).ids)


def short(encoder, conversation, limit):
    """What is left of the conversation, its ids, and what it lost."""
    kept, lost = conversation, Truncation(0)
    if (whole := size(encoder, conversation)) > limit:
        search = Shortener(limit).sequence(Attempt(conversation, whole))
        try:
            asked = next(search)
            while True:
                asked = search.send(Attempt(asked, size(encoder, asked)))
        except StopIteration as stop:
            kept, lost = stop.value.attempt.conversation, stop.value.lost
    encoded = encoder.encode(kept)
    assert len(encoded.ids) <= limit
    return kept, encoded, lost


def test_the_most_demonstrations_stay_after_few_encodings(encoder):
    shown = [(f"cat {n} " * (n % 7 + 1), "yes") for n in range(300)]
    whole = Conversation([ASK, REPLY], demonstrations=shown)
    kept, _, lost = short(encoder, whole, 2000)
    assert len(encoder.sizes) <= 8
    count = len(kept.demonstrations)
    assert (kept, lost) == (replace(whole, demonstrations=shown[:count]), Truncation.DEMONSTRATIONS)
    assert size(encoder, replace(whole, demonstrations=shown[: count + 1])) > 2000


def test_the_earliest_turns_go_with_their_tool_results(encoder):
    system, exchange = turn("system", "Hi."), [ASK, CALL, result("Sunny"), REPLY]
    expected = Conversation([system, *exchange * 3])
    whole = Conversation([system, *exchange * 50], demonstrations=[("a", "b")])
    kept, _, lost = short(encoder, whole, size(encoder, expected) + 5)
    assert (kept.turns, lost) == (expected.turns, Truncation.DEMONSTRATIONS | Truncation.TURNS)


def test_a_huge_input_is_encoded_once_and_cut_at_a_character(encoder):
    text = LONG * 200
    kept, encoded, lost = short(encoder, Conversation.of_pair(text, "no"), 500)
    assert sum(encoder.sizes[1:]) < 10 * 500
    assert text.startswith(kept.turns[0]["content"]) and len(encoded.ids) >= 497
    assert (trained(encoder, encoded), lost) == (["no<|im_end|>"], Truncation.INPUT)


@pytest.mark.parametrize(
    "whole",
    [
        Conversation([turn("system", LONG), ASK, REPLY]),
        Conversation([ASK, REPLY], [tool(f"f{n}") for n in range(50)]),
        Conversation([ASK, CALL, result(LONG), REPLY]),
    ],
)
def test_what_is_long_is_cut_and_the_question_stays(encoder, whole):
    kept, encoded, lost = short(encoder, whole, 800)
    assert ASK in kept.turns and len(kept.turns) == len(whole.turns) and len(encoded.ids) > 500
    assert (kept.turns[-1], lost) == (REPLY, Truncation.INPUT)


@pytest.mark.parametrize(
    ("answer", "end"),
    [
        (turn("assistant", LONG), "<|im_end|>"),
        (turn("assistant", "no", reasoning_content=LONG), "</think>\n\nno<|im_end|>"),
        (turn("assistant", "", tool_calls=[call(city=LONG)] * 2), '"}}\n</tool_call><|im_end|>'),
    ],
)
def test_an_answer_that_is_too_long_alone_keeps_its_end(encoder, answer, end):
    _, encoded, lost = short(encoder, Conversation([ASK, answer]), 200)
    assert trained(encoder, encoded)[0].endswith(end) and len(encoded.ids) >= 197
    assert Truncation.ANSWER in lost


def test_a_length_below_the_frame_is_refused(encoder):
    with pytest.raises(ModelError, match="5 tokens is too short"):
        short(encoder, Conversation([ASK, REPLY]), 5)


def test_random_conversations_fit_and_lose_in_order(model):
    rng = random.Random(0)

    def text():
        return LONG[rng.randrange(20) :][: rng.choice([3, 20, 150])].strip()

    for encoder in (ChatEncoder(model, None), CompletionEncoder(model)):
        for _ in range(150):
            turns = [turn(role, text()) for role in ("user", "assistant") * rng.randint(1, 3)]
            shown = [(text(), text()) for _ in range(rng.randrange(3))]
            whole, limit = Conversation(turns, demonstrations=shown), rng.randrange(40, 400)
            kept, encoded, lost = short(encoder, whole, limit)
            assert encoded.ids.tolist() == encoder.encode(kept).ids.tolist()
            assert bool(lost) == (kept != whole) == (size(encoder, whole) > limit)
            assert lost < Truncation.TURNS or not kept.demonstrations
            assert lost < Truncation.INPUT or len(kept.turns) == 2
            alone = Conversation.of_pair(turns[-2]["content"][0], turns[-1]["content"])
            too_long = size(encoder, replace(alone, demonstrations=[])) > limit
            assert Truncation.ANSWER not in lost or too_long


@pytest.mark.parametrize("answer", ["the assistant", "yes system", "a dog sat on the model"])
def test_an_answer_that_just_fits_stays_whole(encoder, answer):
    limit = size(encoder, Conversation.of_pair("a", answer))
    kept, _, lost = short(encoder, Conversation.of_pair(f"a {LONG}", answer), limit)
    assert (kept.turns[-1]["content"], lost) == (answer, Truncation.INPUT)
