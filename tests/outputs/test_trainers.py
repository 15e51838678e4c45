"""The listings of docs/guides/other-trainers.md, on real trainers."""

import re
import shutil
from itertools import islice
from pathlib import Path

import pytest

import promptmix

PAGE = (Path(__file__).parents[2] / "docs/guides/other-trainers.md").read_text()
TRL, PLAIN, _ = re.findall(r"(?s)```python\n(.*?)```", PAGE)
WHOLE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}<|im_end|>\n"


@pytest.fixture
def run(tiny_chat, tmp_path, monkeypatch):
    """Runs a listing on the tiny model. Gives its trainer, and each step's inputs and loss."""
    import datasets
    from transformers import Trainer

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    steps, training_step = [], Trainer.training_step

    def recorded(trainer, model, inputs, *more):
        steps.append((dict(inputs), training_step(trainer, model, inputs, *more)))
        return steps[-1][1]

    monkeypatch.setattr(Trainer, "training_step", recorded)

    def run(listing):
        names = {}
        exec(listing.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny_chat)), names)
        return names["trainer"], steps

    return run


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        (["--schema", "tokens"], "{1}<|im_end|>"),
        (["--schema", "prompt-completion"], "{1}<|im_end|>\n"),
        (["--schema", "prompt-completion", "--prompt-format", "completion"], " {1}<|im_end|>"),
        (["--schema", "messages"], WHOLE),
    ],
)
def test_trl_trains_on_what_the_page_says(write_experiment, cli, run, tiny_chat, flags, trained):
    options = ("-e", write_experiment(), "--examples", 10, "--model", tiny_chat, *flags)
    assert cli("stream", "pets_kind", "--out", "mixed.parquet", *options).status == 0

    trainer, steps = run(TRL)

    decode = trainer.processing_class.decode
    found = [
        (decode(ids[mask == 1]), decode(labels[labels != -100]))
        for batch, _ in steps
        for ids, mask, labels in zip(
            batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True
        )
    ]
    whole = "{} {}<|im_end|>" if "completion" in flags else WHOLE
    pairs = [(f"pet {n}?", ["cat", "dog"][n % 2]) for n in range(10)]
    assert sorted(found) == [(whole.format(*pair), trained.format(*pair)) for pair in pairs]


@pytest.mark.parametrize("family", ["llama", "bloom", "mpt"])
def test_a_plain_trainer_keeps_the_order_and_the_examples_apart(run, tiny_chat, tmp_path, family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    start = shutil.copytree(tiny_chat, tmp_path / "start")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(family, vocab_size=600, initializer_range=0.3, **sizes)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(start)

    _, steps = run(PLAIN.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(start)))

    options = {"model": tiny_chat, "batch_size": 2, "lengths": {"tokens": 256}, "pack": False}
    batches = list(islice(promptmix.batches("sample_train", "sample", **options), 4))
    for (given, _), batch in zip(steps, batches, strict=True):
        width = batch["segment_ids"].sum(axis=1).max()
        assert given["input_ids"].tolist() == batch["input_ids"][:, :width].tolist()

    first = batches[0]
    ids, labels, segments = (torch.tensor(first[k]) for k in ("input_ids", "labels", "segment_ids"))
    total = 0.0
    for row, own in enumerate(segments):
        for part in (own == number for number in range(1, own.max() + 1)):
            loss = model(ids[row, part][None], labels=labels[row, part][None]).loss
            total += loss.item() * (labels[row, part] != -100).sum().item()
    alone = total / (labels != -100).sum().item()
    assert steps[0][1].item() == pytest.approx(alone, abs=2e-5)
