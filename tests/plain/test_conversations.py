"""Drawn conversations under the stock chat templates of the installed TRL."""

import re
from collections import defaultdict
from types import SimpleNamespace

import pytest

import promptmix
from promptmix.examples.chat.sequence import ADAPTED, Note
from promptmix.examples.lazy import LazySplit
from promptmix.examples.parts import all_parts
from promptmix.vocabulary.huggingface.chat_template import DATE

from ..examples.chat_models import NEED_IMAGES, STOCK, write_model
from .chat import Rule, draw_conversation

EVERYDAY = ("smollm2", "qwen3", "deepseek_r1_distill", "glm4moe", "gptoss", "llama3_1", "gemma")
IN_PIECES = ("mistral", "mistral_v2", "mistral_v3", "llama3_1", "gemma", "gemma3", "phi3", "qwen3")


def marks_of(name, style):
    """Other versions of a template differ little from its first."""
    if name in EVERYDAY and style == "bytes":
        return ()
    return pytest.mark.long if re.search(r"_v\d", name) else pytest.mark.slow


TEMPLATES = [
    pytest.param(name, style, marks=marks_of(name, style))
    for style, names in (("bytes", STOCK), ("pieces", IN_PIECES))
    for name in names
    if name not in NEED_IMAGES
]


@pytest.mark.parametrize(("name", "style"), TEMPLATES)
def test_every_answer_is_trained_once_after_its_generation_prompt(
    name, style, write_experiment, tmp_path, monkeypatch
):
    from transformers import AutoTokenizer
    from transformers.utils import chat_template_utils

    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: DATE))
    rows = [draw_conversation(f"{name} {n}", odd_order=n % 4 == 3) for n in range(24)]
    model = write_model(tmp_path / "model", STOCK[name], style)
    toml = f'model = "{model}"\n[datasets.d]\nshape = "messages"'
    experiment = promptmix.load(write_experiment(None, toml, {}, {"d": rows}))
    by_row = defaultdict(list)
    for example in promptmix.stream("train", experiment, epochs=1):
        by_row[example["row"]].append(example)

    split = LazySplit(experiment.tasks["d_messages"], "train")
    table = all_parts(split, split.of_rows(range(len(rows))).table).select(["row", "notes"])
    changes = sum(ADAPTED) - Note.WROTE_REASONING
    adapted = {each["row"] for each in table.to_pylist() if each["notes"] & changes}
    assert len(adapted) < 20
    rule = Rule(name, AutoTokenizer.from_pretrained(model))
    for number, row in enumerate(rows):
        rule.check_answers(row, by_row[number])
        if number not in adapted:
            rule.check_tokens(row, by_row[number])
