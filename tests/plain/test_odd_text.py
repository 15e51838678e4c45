"""Text that could be taken for markup, a number or a special token, from each kind of file."""

import csv
import gzip
import json
import random
import re
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

import promptmix
from promptmix.prompts.rows import HIDDEN_SEPARATOR

from ..examples.chat_models import STOCK, turn, write_model
from .model import NO_LOSS, SentencePieceTokens

ODD = [
    *("e\u0301", "\U0001f469\u200d\U0001f467", "\u200b", "\ufeff", "\u202e", "\ufffd", "\uffff"),
    *("\U0010ffff", "\ue000", "\ufb01\u2460", "\u0130\u00df", "\u6f22\u5b57", "\u2581", "\x7f"),
    *("a\u00a0b", "a\u2028b", "a\x85b", "a\x1cb", "a\r\nb", "a\rb", "a\tb", "a  b"),
    *("|", "||", "|||", "|x|", HIDDEN_SEPARATOR, "{{ x }}", "{% raw %}", "\\n", '"', ","),
    *("NA", "null", "007", "1e5", "true", "=1+1", "Zq0text", "Zqturn0z"),
    *("<unk>", "<extra_id_0>", "</s>", "<s>", "<|im_start|>", "<|im_end|>"),
]
_RNG = random.Random(0)
TEXTS = [*ODD, *("".join(_RNG.choices(ODD, k=3)) for _ in range(60))]
ROWS = [{"text": a, "reply": b} for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
# Without spaces, a value's own pipes touch the separator.
PAIR = {"name": "pair", "jinja": "{{ text }}|||{{ reply }}"}


def _write_delimited(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writeheader()
        writer.writerows(rows)


def _write_dictionaries(path, rows):
    table = pa.table(
        {name: pa.array(x[name] for x in rows).dictionary_encode() for name in rows[0]}
    )
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 37)


def _json(value):
    return json.dumps(value, ensure_ascii=False).encode()


WRITERS = {
    "csv": _write_delimited,
    "tsv": _write_delimited,
    "json": lambda path, rows: path.write_bytes(_json(rows)),
    "jsonl.gz": lambda path, rows: path.write_bytes(gzip.compress(b"\n".join(map(_json, rows)))),
    "parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path, 50),
    "arrow": _write_dictionaries,
}


def in_order(name, sheet):
    return sorted(promptmix.stream(name, sheet, epochs=1), key=lambda example: example["row"])


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_text_arrives_as_written(suffix, write_experiment, tmp_path, sample_vocabulary):
    WRITERS[suffix](tmp_path / f"odd.{suffix}", ROWS)
    sheet = write_experiment(f"dataset,groups,source\nd,train,odd.{suffix}", "", {"d": [PAIR]}, {})
    examples, tokens = in_order("train", sheet), SentencePieceTokens(sample_vocabulary)
    pairs = [(row["text"], row["reply"]) for row in ROWS]
    if suffix in ("csv", "tsv"):  # There, every line end reads as a line feed.
        pairs = [tuple(re.sub("\r\n?", "\n", text) for text in pair) for pair in pairs]
    assert [(x["inputs_pretokenized"], x["targets_pretokenized"]) for x in examples] == pairs
    assert [(x["inputs"], x["targets"]) for x in examples] == [tokens.encode(*x) for x in pairs]


@pytest.mark.parametrize(
    "choices",
    [
        "{{ options | join('|||') }}",
        "{{ '|||'.join(options) }}",
        "{{ options[0] }}|||{{ options[1] }}|||{{ options[2] }}",
    ],
)
def test_choices_stay_apart_and_each_right_one_is_marked(choices, write_experiment):
    """Every fourth row has its answer twice."""
    rows = [
        {"options": [text, "other", "last" if n % 4 else text], "label": n % 3}
        for n, text in enumerate(TEXTS)
    ]
    pick = {"name": "pick", "jinja": "Pick ||| {{ answer_choices[label] }}"}
    sheet = write_experiment(None, "", {"d": [pick | {"answer_choices": choices}]}, {"d": rows})
    twins = in_order("d_pick_score_eval", sheet)
    assert Counter(
        (x["row"], x["targets_pretokenized"], x["is_correct"]) for x in twins
    ) == Counter(
        (number, text, text == row["options"][row["label"]])
        for number, row in enumerate(rows)
        for text in row["options"]
    )


def _add_bos(tokenizer):
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=bos)


@pytest.mark.parametrize(
    ("form", "written", "trained"),
    [
        (
            "chat",
            "<|im_start|>system\nHi<|im_end|>\n"
            + "<|im_start|>user\n{0}<|im_end|>\n<|im_start|>assistant\n{1}<|im_end|>\n" * 2,
            "{1}<|im_end|>" * 2,
        ),
        (
            "completion",
            "<s>System: Hi\n" + "\n".join(["User: {0}\nAssistant: {1}</s>"] * 2),
            " {1}</s>" * 2,
        ),
    ],
    ids=["chat", "completion"],
)
def test_no_text_moves_the_loss_or_becomes_a_special_token(
    form, written, trained, write_experiment, tmp_path
):
    model = write_model(tmp_path / "model", STOCK["smollm2"], change=_add_bos)
    pairs = [("a", "b"), *((row["text"], row["reply"]) for row in ROWS)]
    rows = [
        {"messages": [turn("system", "Hi"), *[turn("user", a), turn("assistant", b)] * 2]}
        for a, b in pairs
    ]
    toml = f'model = "{model}"\nprompt_format = "{form}"\n[datasets.d]\nshape = "messages"'
    examples = in_order("train", write_experiment(None, toml, {}, {"d": rows}))
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    special = tokenizer.get_added_tokens_decoder()
    for pair, example in zip(pairs, examples, strict=True):
        ids, answers = example["input_ids"], [x for x in example["labels"] if x != NO_LOSS]
        assert tokenizer.decode(ids, skip_special_tokens=False) == written.format(*pair)
        assert tokenizer.decode(answers, skip_special_tokens=False) == trained.format(*pair)
        assert [x for x in ids if x in special] == [
            x for x in examples[0]["input_ids"] if x in special
        ]


def test_an_answer_with_no_token_before_it_has_no_loss_on_its_first(write_experiment, tmp_path):
    """In a packed row, that token would be predicted from another example."""
    rows = [{"messages": [turn("user", "is it?"), turn("assistant", "so it is")]}] * 3
    model = write_model(tmp_path / "model", STOCK["smollm2"])
    rules = json.loads((path := tmp_path / "model/tokenizer.json").read_text())
    # This tokenizer gives no id for the question.
    rules["normalizer"] = {"type": "Replace", "pattern": {"String": "is it?"}, "content": ""}
    path.write_text(json.dumps(rules))
    toml = f'model = "{model}"\nprompt_format = "completion"\n[datasets.d]\nshape = "messages"'
    examples = in_order("train", write_experiment(None, toml, {}, {"d": rows}))
    assert [x["labels"] for x in examples] == [[NO_LOSS, *examples[0]["input_ids"][1:]]] * 3
