"""`show`, `plan`, `check` and `report` with a model."""

import shutil

import pytest

import promptmix
from promptmix.cli.marked_tokens import print_pieces
from promptmix.examples.kinds.base import Piece

from ..examples.chat_models import STOCK

TURNS = [
    ("user", "Hi "),
    ("assistant", " one\n\nloss > x"),
    ("user", "<|im_end|>"),
    ("assistant", "<b>"),
]
MARKED = """\
     | <|im_start|>user↵
     | Hi <|im_end|>↵
     | <|im_start|>assistant↵
loss > ·one↵
loss > ↵
loss > loss > x<|im_end|>
     | ↵
     | <|im_start|>user↵
     | <|im_end|><|im_end|>↵
     | <|im_start|>assistant↵
loss > <b><|im_end|>
     | ↵
The data spells 1 special token, encoded as ordinary characters.
"""


@pytest.fixture
def chat_sheet(write_experiment, tiny_chat):
    rows = [{"messages": [{"role": role, "content": text} for role, text in TURNS]}]
    toml = f'model = "{tiny_chat}"\n[datasets.chat]\nshape = "messages"'
    return write_experiment(toml=toml, templates={}, rows={"chat": rows})


def test_show_marks_every_answer_without_colour(cli, chat_sheet):
    assert MARKED in cli("show", "train", "-e", chat_sheet).out


def test_whitespace_shows_at_the_edges_and_codes_stay_text(capsys):
    print_pieces([Piece(" a b\t\xa0\n  \n\x1b[2J ", 1, False)])
    assert capsys.readouterr().out == "     | ·a b\\t\\xa0↵\n     | ··↵\n     | \\x1b[2J·\n"


@pytest.mark.parametrize(("prompt_format", "answer"), [("chat", "cat"), ("completion", " cat")])
def test_show_has_the_streams_ids(cli, write_experiment, tiny_chat, prompt_format, answer):
    sheet = write_experiment()
    options = ("--model", tiny_chat, "--prompt-format", prompt_format, "--json")
    shown = cli("show", "pets_kind", "-e", sheet, *options).json
    examples = promptmix.stream("pets_kind", sheet, model=tiny_chat, prompt_format=prompt_format)
    streamed, first = next(x for x in examples if x["row"] == 0), shown["tasks"][0]["examples"][0]

    assert shown["prompt_format"] == prompt_format
    assert first["input_ids"] == list(streamed["input_ids"])
    assert first["labels"] == list(streamed["labels"])
    assert [each["text"] for each in first["pieces"] if each["loss"]] == [f"{answer}<|im_end|>"]
    assert first["tokens"] == len(first["input_ids"])
    assert first["loss_tokens"] == sum(label != -100 for label in first["labels"])


def test_an_encoder_decoder_has_its_own_tokens(cli, write_experiment, tiny_t5):
    options = ("pets_kind", "-e", write_experiment(), "--model", tiny_t5)
    shown = cli("show", *options, "-n", 10, "--json").json["tasks"][0]["examples"]
    (planned,) = cli("plan", *options, "--json").json["datasets"]

    assert "     | pet 0?\nloss > cat</s>\n" in cli("show", *options).out
    for key in ("tokens", "loss_tokens"):
        assert planned[f"{key}_per_example"] == pytest.approx(sum(x[key] for x in shown) / 10)


def test_plan_has_token_shares_and_padding_for_one_length(cli, tiny_chat):
    options = ("plan", "sample_train", "-e", "sample")
    assert "Loss tokens" not in cli(*options).out
    options += ("--model", tiny_chat, "--padding", "--length", 256)

    assert "Examples   Tokens   Loss tokens" in cli(*options).out
    plan = cli(*options, "--json").json
    assert sum(each["loss_token_share"] for each in plan["datasets"]) == pytest.approx(1)
    assert plan["padding"]["candidates"][0]["row_lengths"] == {"tokens": 256}


@pytest.mark.parametrize("command", [("plan", "train"), ("check",), ("report", "--out", "a.html")])
def test_a_length_that_would_do_nothing_is_refused(cli, write_experiment, tiny_chat, command):
    command += ("-e", write_experiment())
    for options in (("--length", 9), ("--model", tiny_chat, "--inputs-length", 9)):
        result = cli(*command, *options)
        assert result.status == 2
        assert options[-2] in result.err


def test_check_refuses_a_length_below_the_frame(cli, chat_sheet):
    result = cli("check", "-e", chat_sheet, "--length", 5)
    assert result.status == 1
    assert "too short" in result.err


def test_a_speech_dataset_stops_no_other_check(cli, write_speech, tiny_chat):
    found = cli("check", "-e", write_speech(), "--model", tiny_chat, "--workers", 1, "--json").json
    unread = {f["dataset"] for f in found["findings"] if f["code"] == "source-unreadable"}
    assert unread == {"tones"}


def test_the_report_has_the_models_lengths_and_marked_samples(cli, chat_sheet, tmp_path):
    shown = cli("show", "train", "-e", chat_sheet, "--json").json["tasks"][0]["examples"][0]
    out = tmp_path / "report.html"

    lengths = cli("report", "-e", chat_sheet, "--out", out, "--json").json["lengths"]

    assert {key: own["median"] for key, (own,) in lengths.items()} == {
        key: shown[key] for key in ("tokens", "loss_tokens")
    }
    assert "<mark>&lt;b&gt;&lt;|im_end|&gt;</mark>" in out.read_text()


def test_the_length_is_at_most_the_models_positions(cli, write_experiment, tiny_chat, tmp_path):
    model = shutil.copytree(tiny_chat, tmp_path / "model")
    (model / "config.json").write_text('{"model_type": "gpt2", "n_positions": 40}')
    sheet = write_experiment(rows={"pets": [{"text": "pet " * 60, "label": 0}]})

    batch = next(promptmix.batches("pets_kind", sheet, model=str(model), batch_size=1))

    assert batch["input_ids"].shape == (1, 40)
    assert "40 tokens" in cli("check", "pets_say", "-e", sheet, "--model", model).out


@pytest.mark.parametrize("command", ["show", "plan", "export", "stream"])
def test_a_row_that_the_template_fails_on_is_named_with_its_task(
    cli, write_experiment, tiny_chat, tmp_path, command
):
    turns = [{"from": "human", "value": "A cow?"}, {"from": "gpt", "value": "No."}]
    picky = "{{ raise_exception('No cows') if 'cow' in messages[0].content }}"
    (tmp_path / "picky.jinja").write_text(picky + STOCK["qwen2"])
    toml = (
        f'model = "{tiny_chat}"\nchat_template = "picky.jinja"\n[datasets.chat]\nshape = "messages"'
    )
    sheet = write_experiment(toml=toml, templates={}, rows={"chat": [{"conversations": turns}]})
    options = {
        "export": ("--out", tmp_path / "out", "--workers", 1),
        "stream": ("--out", tmp_path / "out.jsonl", "--examples", 1),
    }

    said = cli(command, "train", "-e", sheet, *options.get(command, ())).err

    assert said.startswith("error: chat_messages: Row 0")
