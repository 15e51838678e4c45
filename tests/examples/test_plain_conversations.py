"""Plain conversations that are filled in Arrow get the ids that the encoder gives one by one."""

import random

import numpy as np
import pytest

import promptmix
from promptmix.examples.kinds import causal
from promptmix.prompts.conversation import Conversation
from promptmix.vocabulary import ModelSpec

from ..plain.chat import draw_conversation
from .chat_models import NEED_IMAGES, STOCK, write_model

WORDS = ["the", "cat", "12?", "Paris,", "{0}", "{", "\n\nsat", "é", "猫", '"a"', "\\", "<b>", "|||"]
ODD = [" ", "\n", "\xa0", "\x1c", "<think>", "</think>", "</s>", "<|im_end|>", "e\u0301", "/think"]
ODD += ["<tool_response>", "/no_think", "Zqturn0z", "\u0338", " the" * 200]
EVERYDAY = {"qwen3", "llama3", "gemma3"}
SETTINGS = ["", 'system = "Be brief."', "chat_template_kwargs = {enable_thinking = false}"]


def drawn(rng, keys, roles):
    def text():
        parts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 6))).strip(), "a"]
        if rng.random() < 0.1:
            parts.insert(rng.randrange(3), rng.choice(ODD))
        return "".join(parts)

    speakers = ["system"] * rng.randrange(2) + roles * rng.choice([1, 1, 2, 5, 30])
    return [dict(zip(keys, (role, text()), strict=True)) for role in speakers]


@pytest.mark.parametrize(
    ("seed", "name"),
    [
        pytest.param(seed, name, marks=() if name in EVERYDAY else pytest.mark.long)
        for seed, name in enumerate(sorted(STOCK.keys() - NEED_IMAGES))
    ],
)
def test_both_ways_give_the_same_batches(write_experiment, tmp_path, monkeypatch, seed, name):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    rng, filled, encode_plain = random.Random(seed), [], causal.encode_plain
    form = [(("role", "content"), ["user", "assistant"]), (("from", "value"), ["human", "gpt"])]
    rows = [{"messages": drawn(rng, *form[seed % 2]), "id": n} for n in range(150)]
    toml = f'gate = false\n[datasets.d]\nshape = "messages"\n{SETTINGS[seed % 3]}'
    sheet = write_experiment(rows={"d": rows}, templates={}, toml=toml)
    model = write_model(tmp_path / "model", STOCK[name])

    def noting(*arguments):
        found = encode_plain(*arguments)
        filled.extend(found[0] if found else ())
        return found

    # Some templates have a long system text of their own.
    pair = causal.CausalFormat(ModelSpec(model, "chat")).encoder.encode(
        Conversation.of_pair("a", "a")
    )

    def read(room):
        length = len(pair.context) + room
        options = {"batch_size": 16, "epochs": 1, "lengths": {"tokens": length}, "pack": False}
        stream = promptmix.batches("train", sheet, model=model, skip_failing_rows=True, **options)
        return list(stream), stream.counts

    with monkeypatch.context() as patch:
        patch.setattr(causal, "encode_plain", lambda *_: None)
        expected = [read(120), read(4000)]
    monkeypatch.setattr(causal, "encode_plain", noting)
    np.testing.assert_equal([read(120), read(4000)], expected)
    if name in EVERYDAY:
        assert 100 < len(filled) < 300


@pytest.mark.parametrize(("seed", "name"), list(enumerate(sorted(EVERYDAY))))
def test_other_conversations_need_no_text(write_experiment, tmp_path, monkeypatch, seed, name):
    rows = [draw_conversation(f"{name} {n}", odd_order=n % 4 == 3) for n in range(30)]
    toml = f'[datasets.d]\nshape = "messages"\n{SETTINGS[seed % 3]}'
    sheet = write_experiment(rows={"d": rows}, templates={}, toml=toml)
    model, made = write_model(tmp_path / "model", STOCK[name]), []
    encode_turns = causal.CausalFormat.encode_turns

    def noting(*arguments):
        made.append(encode_turns(*arguments))
        return made[-1]

    def read(way):
        monkeypatch.setattr(causal.CausalFormat, "encode_turns", way)
        return list(promptmix.stream("train", sheet, model=model, epochs=1, length=400))

    assert read(noting) == read(lambda *_: None)
    assert any(table is not None for table in made)
