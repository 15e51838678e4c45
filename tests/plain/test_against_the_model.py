"""What reaches the trainer, from drawn experiments with nothing set, against the plain model."""

import functools
import math
import random
import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import promptmix

from .drawn import draw_datasets, write_experiment
from .model import CausalTokens, SentencePieceTokens, longest_wait, task_shares, tasks_of

# The manual's bound on how far packing moves an example.
LOOK_AHEAD = 64
SEEDS = [*range(9), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(9, 24))]


class Run:
    """A drawn experiment, and a drawn way to read it."""

    def __init__(self, seed, folder, vocabulary, model, most_rows=None):
        rng, datasets = random.Random(f"run {seed}"), draw_datasets(seed)
        for dataset in datasets if most_rows else ():
            del dataset.rows[most_rows:]
        self.tasks = tasks_of(datasets)
        self.sheet = write_experiment(folder, datasets, vocabulary, seed)
        self.has_store, self.ranks = rng.random() < 0.5, rng.choice([1, 2, 4])
        self.pack, self.workers = seed % 4 != 3, 2 if seed % 5 == 4 else 0
        self.options, length = {"seed": seed}, rng.choice([128, 256, 1024])
        if (form := ["seq2seq", "chat", "completion"][seed % 3]) == "seq2seq":
            self.tokens = SentencePieceTokens(vocabulary)
            self.lengths, self.flags = {"inputs": length, "targets": max(32, length // 4)}, []
        else:
            self.tokens, self.lengths = CausalTokens(model(), form), {"tokens": length}
            self.options |= {"model": model(), "prompt_format": form}
            self.flags = ["--model", model(), "--prompt-format", form]
        self.fits = lambda example: len(example[0]) <= length
        self.expected = functools.cache(
            lambda task, row: self.tasks[task].example(row, self.tokens, self.fits)
        )

    def examples(self, **options):
        """Each example in the batches of all ranks, in order, as (task, row, its two lists)."""
        options |= {"batch_size": 8, "lengths": self.lengths, "pack": self.pack, **self.options}
        ranks = [
            promptmix.batches("train", self.sheet, shard=(rank, self.ranks), **options)
            for rank in range(self.ranks)
        ]
        if self.workers:
            ranks[0] = promptmix.torch_loader(ranks[0], num_workers=self.workers)
        for step in zip(*ranks, strict=True):
            for example in (each for batch in step for each in unpacked(batch)):
                mark = re.search(r"#(\d+):(\d+)", self.tokens.decode(example[0][:24]))
                yield int(mark[1]), int(mark[2]), example


def unpacked(batch):
    batch = {name: np.asarray(array) for name, array in batch.items()}
    if "input_ids" in batch:
        sides = [(batch[name], batch["segment_ids"]) for name in ("input_ids", "labels")]
    else:
        sides = [
            (batch[name], batch.get(f"{name.partition('_')[0]}_segment_ids", batch[name] > 0))
            for name in ("encoder_input_tokens", "decoder_target_tokens")
        ]
    for row, last in enumerate(sides[0][1].max(axis=1).astype(int)):
        for number in range(1, last + 1):
            yield tuple(ids[row][segments[row] == number].tolist() for ids, segments in sides)


@pytest.fixture(params=SEEDS)
def run(request, tmp_path, sample_vocabulary, cli, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    model = functools.partial(request.getfixturevalue, "tiny_chat")
    run = Run(request.param, tmp_path, sample_vocabulary, model)
    if run.has_store:
        assert cli("prepare", "train", "-e", run.sheet, "--workers", 1, *run.flags).status == 0
    return run


def test_what_reaches_the_trainer(run, cli):
    count = 6000
    examples = list(islice(run.examples(), count))
    plan = cli("plan", "train", "-e", run.sheet, "--examples", count, "--json").json
    check_tokens(run, examples)
    check_shares_and_epochs(run, examples, {task["name"]: task for task in plan["tasks"]})
    check_order(run, examples)


def check_tokens(run, examples):
    for task, row, example in examples[:1500]:
        assert example == run.expected(task, row)


def check_shares_and_epochs(run, examples, plan):
    shares = task_shares(run.tasks)
    assert {name: plan[name]["share"] for name in plan} == pytest.approx(shares)
    for number, task in enumerate(run.tasks):
        share = shares[task.name]
        assert plan[task.name]["epochs"] == pytest.approx(len(examples) * share / len(task.kept))
        given = np.cumsum([each == number for each, _, _ in examples])
        for first in (100, 500, 2000, 4096, len(examples)):
            # Every 4,096 examples hold each task's share. Within them, tasks are shuffled.
            chance = 4 * math.sqrt(share * (1 - share) * (first % 4096))
            assert abs(given[first - 1] - share * first) <= 2 + chance + LOOK_AHEAD * run.pack / 4


def check_order(run, examples):
    for number, task in enumerate(run.tasks):
        order = [(place, row) for place, (each, row, _) in enumerate(examples) if each == number]
        assert {row for _, row in order} <= set(task.kept)
        assert not order or longest_wait(order, task.kept) <= 2 * LOOK_AHEAD * run.pack


def test_an_epoch_has_every_kept_row_once(run):
    given = Counter((task, row) for task, row, _ in run.examples(epochs=1))
    assert given == Counter((n, row) for n, task in enumerate(run.tasks) for row in task.kept)


def test_the_stream_cuts_nothing(run):
    tasks = {task.name: task for task in run.tasks}
    examples = promptmix.stream("train", run.sheet, epochs=1, **run.options)
    columns = ("input_ids", "labels") if "tokens" in run.lengths else ("inputs", "targets")
    # Row 2 of every dataset is long.
    for example in (each for n, each in enumerate(examples) if n < 200 or each["row"] == 2):
        expected = tasks[example["task"]].example(example["row"], run.tokens)
        assert tuple(list(example[name]) for name in columns) == expected
