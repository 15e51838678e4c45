"""Conversations as people have them, under the templates on which they used to go wrong."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import promptmix
from promptmix.examples.kinds import format_of

from .chat_models import STOCK, text_of, trained, turn, write_model

CASES = Path(__file__).with_name("conversations")
END, EOS = "<|im_end|>", "<｜end▁of▁sentence｜>"  # noqa: RUF001
TIDE = '<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}\n</tool_call>'
EMPTY = "<think>\n\n</think>\n\n"


class Case:
    """An experiment whose model is a base model, and whose `chat_template` is a file."""

    def __init__(self, folder, rows, template, top="", own=""):
        self.sheet, data = folder / "e.csv", folder / "data.jsonl"
        if isinstance(rows, str):
            data = Path(shutil.copy(next(CASES.glob(f"{rows}.*")), folder))
        else:
            data.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        write_model(folder / "base", None)
        if template:
            (folder / "chat.jinja").write_text(STOCK[template])
            top += '\nchat_template = "chat.jinja"'
        self.sheet.write_text(f"dataset,groups,source\nd,train,{data.name}\n")
        toml = f'model = "base"\ntemplates = []\n{top}\n[datasets.d]\nshape = "messages"\n{own}'
        self.sheet.with_suffix(".toml").write_text(toml)
        self.format = format_of(promptmix.load(self.sheet).tasks["d_messages"])

    def examples(self, **options):
        found = promptmix.stream("train", self.sheet, epochs=1, **options)
        return sorted(found, key=lambda each: each["row"])

    def trained(self, **options):
        return sorted((x["row"], trained(self.format, x)) for x in self.examples(**options))

    def texts(self):
        return [text_of(self.format, each) for each in self.examples()]

    def findings(self, **options):
        return [each.code for each in promptmix.check(experiment=self.sheet, **options).findings]


def thought(reasoning, text):
    return f"<think>\n{reasoning}\n</think>\n\n{text}{END}"


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("turn-flags", "smollm2", [(row, [f"Sorry, eight.{END}"]) for row in range(3)]),
        (
            "earlier-reasoning",
            "qwen3",
            [
                (0, [thought("Half of 42 is 21.", "21.")]),
                (0, [thought("Ten threes are 30 and four threes are 12.", "42.")]),
            ],
        ),
        (
            "reasoning-lost",
            "deepseek_r1_distill",
            [(0, [f"Four sixes make 24.\n</think>\n\n24 jars.{EOS}"])],
        ),
        (
            "base-model-turns",
            None,
            [
                (
                    0,
                    [
                        " The Loire, which is the longest in France.</s>",
                        " In the Atlantic, near Saint-Nazaire.</s>",
                        " Welcome.</s>",
                    ],
                )
            ],
        ),
        ("glm-no-stop", "glm4moe", [(0, ["\n<think></think>\nThe Loire.<|user|>"])]),
        (
            "tool-dialects",
            "qwen3",
            [(0, [f"{EMPTY}A perch.{END}"]), (1, [TIDE + END, f"{EMPTY}At 06:10.{END}"])],
        ),
        (
            "turn-order",
            "qwen2_5",
            [
                (0, [f"An ash.{END}"]),
                (1, [f"Good morning, how can I help?{END}", f"Until noon.{END}"]),
                (2, [f"Some species do.{END}"]),
                (3, [f"I will look.{END}", TIDE + END, f"At 06:10.{END}"]),
            ],
        ),
        (
            "parallel-calls",
            "llama3_1",
            [
                (
                    0,
                    [
                        '{"name": "tide", "parameters": {"port": "Brest"}}<|eot_id|>',
                        '{"name": "tide", "parameters": {"port": "Cork"}}<|eot_id|>',
                        "06:10 and 07:25.<|eot_id|>",
                    ],
                )
            ],
        ),
        (
            "template-refuses",
            "gptoss",
            [
                (
                    0,
                    [
                        "<|channel|>analysis<|message|>I will look it up.<|end|><|start|>assistant "
                        "to=functions.tide<|channel|>commentary json<|message|>"
                        '{"port": "Brest"}<|call|>',
                        "<|channel|>final<|message|>At 06:10.<|return|>",
                    ],
                )
            ],
        ),
    ],
)
def test_what_is_trained(name, template, expected, tmp_path):
    assert Case(tmp_path, name, template).trained() == expected


@pytest.mark.parametrize(
    ("name", "template", "counts"),
    [
        ("functions-column", "qwen2_5", {"Gives the next high tide.": 1, TIDE: 1}),
        ("call-columns", "qwen2_5", {"<tools>\n{": 1, TIDE: 1}),
        ("hermes-doubled", "qwen2_5", {"Gives the next high tide.": 1, "<tool_response>": 1}),
        ("parquet-null-keys", "qwen3", {"null": 0, TIDE: 1}),
        ("arguments-as-text", "deepseekv3", {'```json\n{"port": "Brest"}\n```': 1}),
        (
            "parallel-calls",
            "llama3_1",
            {'Brest"}}<|eot_id|><|start_header_id|>ipython<|end_header_id|>\n\n"06:10': 1},
        ),
        (
            "hermes-doubled",
            "smollm2",
            {"Gives the next high tide.": 1, "<tool_response>": 1, TIDE: 1},
        ),
    ],
)
def test_what_the_text_has(name, template, counts, tmp_path):
    text = Case(tmp_path, name, template).texts()[0]
    assert {part: text.count(part) for part in counts} == counts


def test_findings_come_from_the_tokens(tmp_path):
    assert Case(tmp_path, "false-reasoning-warning", "gptoss").findings() == []
    assert Case(tmp_path, "glm-no-stop", "glm4moe").findings() == []
    assert Case(tmp_path, "parallel-calls", "llama3_1").findings(length=4096) == ["adapted"]


def test_a_rows_arguments_win_over_the_datasets_and_those_over_the_experiments(tmp_path):
    top = 'chat_template_kwargs = {reasoning_effort = "a", model_identity = "I am Ann."}'
    own = 'chat_template_kwargs = {reasoning_effort = "b"}\nsystem = "Be brief."'
    rows = [json.loads(line) for line in (CASES / "template-kwargs.jsonl").read_text().splitlines()]
    texts = Case(tmp_path, [*rows, {"messages": rows[0]["messages"]}], "gptoss", top, own).texts()
    assert [text.split("Reasoning: ")[1].split()[0] for text in texts] == ["low", "high", "b"]
    assert all("I am Ann." in text and "Be brief." in text for text in texts)


def test_another_models_template_brings_its_tokens(tmp_path):
    write_model(tmp_path / "other", STOCK["qwen2"])
    case = Case(tmp_path, "glm-no-stop", None, 'chat_template = "other"')
    assert case.trained() == [(0, [f"The Loire.{END}"])]
    assert case.format.verbatim(case.format.encoder.end_ids) == END

    saved = tmp_path / "saved"
    case.format.pretrained.trained_tokenizer().save_pretrained(saved)
    shutil.copy(tmp_path / "base/config.json", saved)
    experiment = promptmix.load(case.sheet).with_model(saved)
    assert format_of(experiment.tasks["d_messages"]).recipe() == case.format.recipe()


@pytest.mark.parametrize(("name", "told"), [("no.jinja", "Cannot read"), ("base", "has no chat")])
def test_a_chat_template_that_is_not_there_is_refused(name, told, tmp_path):
    with pytest.raises(promptmix.PromptmixError, match=told):
        Case(tmp_path, "glm-no-stop", None, f'chat_template = "{name}"')


def reasoned(count):
    turns = [
        [turn("user", "a"), turn("assistant", "b", reasoning_content=f"r{n}")] for n in range(count)
    ]
    return {"messages": [each for pair in turns for each in pair]}


def test_a_rows_examples_are_the_same_from_the_store_and_in_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    case = Case(tmp_path, [reasoned(3), {"messages": []}, reasoned(1), reasoned(2)], "qwen3")
    lazy = list(promptmix.stream("train", case.sheet, epochs=1))
    assert sorted(each["row"] for each in lazy) == [0, 0, 0, 2, 3, 3]
    assert promptmix.plan("train", case.sheet).to_json()["tasks"][0]["rate"] == 3

    promptmix.prepare("train", case.sheet, workers=1)
    assert list(promptmix.stream("train", case.sheet, epochs=1)) == lazy
    promptmix.export("train", case.sheet, out=tmp_path / "out", workers=1)
    exported = pq.read_table(tmp_path / "out/d_messages/train.parquet")["labels"].to_pylist()
    assert sorted(exported) == sorted(each["labels"] for each in lazy)
    batches = promptmix.batches("train", case.sheet, batch_size=2, epochs=1, pack=False)
    assert len(list(batches)) == 3 and batches.counts.examples == 6


def test_a_default_length_that_loses_too_much_is_refused(tmp_path):
    case = Case(tmp_path, "long-conversation", "qwen3")
    [whole] = case.examples()
    assert 4096 < len(whole["input_ids"]) <= 8192
    with pytest.raises(promptmix.PromptmixError, match=r"lose 100% .* of d.* lengths=.*8192"):
        promptmix.batches("train", case.sheet, batch_size=1)
    for length, kept in ((2048, 0), (8192, 1)):
        options = {"batch_size": 1, "epochs": 1, "lengths": {"tokens": length}}
        list(stream := promptmix.batches("train", case.sheet, **options))
        assert (stream.counts.examples, stream.counts.too_long) == (kept, 1 - kept)


def test_a_skipped_example_keeps_its_position(tmp_path, cli):
    rows = [
        {"messages": [turn("user", "a"), turn("assistant", "cat " * (200 if n == 7 else n + 1))]}
        for n in range(9)
    ]
    case = Case(tmp_path, rows, "qwen2")
    order = [each["row"] for each in promptmix.stream("train", case.sheet, epochs=1)]
    stream = promptmix.stream("train", case.sheet, epochs=1, length=100)
    assert [(each["row"], stream.position) for each in stream] == [
        (row, place + 1) for place, row in enumerate(order) if row != 7
    ]
    assert stream.too_long == 1

    flags = ("-e", case.sheet, "--length", 100, "--out")
    streamed = cli("stream", "train", "--epochs", 1, *flags, tmp_path / "s.parquet")
    exported = cli("export", "train", "--workers", 1, *flags, tmp_path / "out")
    for result, path in ((streamed, "s.parquet"), (exported, "out/d_messages/train.parquet")):
        assert "no whole answer fits the length: 1." in " ".join(result.err.split())
        assert pq.read_metadata(tmp_path / path).num_rows == 8
    assert "needs the schema tokens" in " ".join(
        cli("export", "train", "--schema", "messages", *flags, tmp_path / "m").err.split()
    )


def test_huge_examples_share_their_ints_and_keep_their_values(tmp_path, monkeypatch):
    rows = [{"messages": [turn("user", "a"), turn("assistant", "cat " * n)]} for n in (900, 1, 70)]
    case = Case(tmp_path, rows, "qwen2")
    expected = list(promptmix.stream("train", case.sheet, epochs=1))
    monkeypatch.setattr("promptmix.mixing.examples._BYTES_AT_ONCE", 2)

    found = list(promptmix.stream("train", case.sheet, epochs=1))

    assert found == expected
    assert all(len({*map(id, x["labels"])}) == len({*x["labels"]}) for x in found)
