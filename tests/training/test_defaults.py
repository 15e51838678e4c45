"""What `train` settles when it is told nothing."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

SAY = {"pets": [{"name": "say", "jinja": "{{ text }} ||| {{ answer }}"}]}


@pytest.fixture
def train(cli, write_experiment, tiny_t5, tmp_path):
    def run(*options, rows=({"text": "cat", "answer": "dog"},), toml="", steps=1, out="run"):
        sheet = write_experiment(rows={"pets": list(rows)}, templates=SAY, toml=toml)
        command = ("train", "train", "-e", sheet, "--out", tmp_path / out, "--steps", steps)
        quick = ("--batch-size", 2, "--eval-every", 0, "--workers", 0, "--no-pack", "--json")
        return cli(*command, "--model", tiny_t5, *quick, *options)

    return run


def words(count):
    """As many tokens, for both tiny models."""
    return " ".join(["the"] * count)


def lengths(run):
    return run.json["recipe"]["inputs_length"], run.json["recipe"]["targets_length"]


def test_lengths_grow_to_hold_the_examples_unless_they_are_given(train):
    # With its EOS, the input has one token too many for 256.
    rows = [{"text": words(256), "answer": "dog"}, {"text": "cat", "answer": words(100)}]
    run = train(rows=rows)

    assert lengths(run) == (512, 128)
    assert run.json["counts"]["truncated_inputs"] == run.json["counts"]["truncated_targets"] == 0
    assert lengths(train("--targets-length", 9, rows=rows, out="given")) == (512, 9)
    assert lengths(train("--preset", "t0", rows=rows, out="preset")) == (1024, 256)
    assert lengths(train(out="short")) == (256, 64)


def test_lengths_are_those_of_the_rows_that_a_filter_keeps(train):
    rows = [{"text": "cat", "answer": words(100 if n == 77 else 1), "n": n} for n in range(60_000)]
    rows[78]["answer"] = words(300)

    assert lengths(train(rows=rows, toml='[datasets.pets]\nwhere = "n == 77"')) == (256, 128)


def test_a_resumed_run_keeps_its_lengths(train):
    train("--inputs-length", 9)

    assert lengths(train(steps=2)) == (9, 64)
    assert "--inputs-length was 9 and is now 10" in train("--inputs-length", 10, steps=3).err


@pytest.mark.parametrize(("positions", "expected"), [(100, 100), (3000, 3000), (9000, 4096)])
def test_a_length_stays_within_the_positions_of_the_model(
    train, tiny_chat, tmp_path, positions, expected
):
    start = shutil.copytree(tiny_chat, tmp_path / "start")
    config = json.loads((start / "config.json").read_text())
    (start / "config.json").write_text(json.dumps(config | {"max_position_embeddings": positions}))
    run = train("--model", start, "--batch-size", 1, rows=[{"text": words(3100), "answer": "dog"}])

    assert run.json["recipe"]["length"] == expected


@pytest.mark.parametrize(
    ("options", "toml", "eos"),
    [
        ((), "", True),
        (("--no-input-eos",), "", False),
        ((), "input_eos = false", False),
        (("--input-eos",), "input_eos = false", True),
        (("--preset", "t0"), "", False),
        (("--preset", "t0"), "input_eos = true", True),
    ],
)
def test_inputs_end_in_eos_as_decided(train, tiny_t5, tmp_path, options, toml, eos):
    run = train(*options, "--dropout", 0, toml=toml)

    tokenizer = AutoTokenizer.from_pretrained(tiny_t5)
    inputs = torch.tensor([tokenizer("cat", add_special_tokens=eos).input_ids])
    labels = torch.tensor([tokenizer("dog").input_ids])
    alone = AutoModelForSeq2SeqLM.from_pretrained(tiny_t5)(input_ids=inputs, labels=labels)
    assert run.json["loss"] == pytest.approx(alone.loss.item(), abs=1e-5)
    assert json.loads((tmp_path / "run/vocabulary.json").read_text())["input_eos"] == eos


def test_a_checkpoint_decides_before_the_experiment(train, tmp_path):
    train("--no-input-eos")
    resumed = train(toml="input_eos = true", steps=2)
    started = train("--model", tmp_path / "run", toml="input_eos = true", out="next")

    assert resumed.json["recipe"]["input_eos"] is started.json["recipe"]["input_eos"] is False
    assert "--input-eos was False and is now True" in train("--input-eos", steps=3).err
