"""Drawn shares, budgets, phases and changes, measured on the batches, against the plain model."""

import functools
import json
import math
import random
import re
from collections import Counter
from itertools import islice

import pytest

import promptmix

from .model import NO_LOSS, dataset_amounts
from .test_against_the_model import Run, check_order, unpacked

_MARKS = {0: (), 6: (), 9: (), **dict.fromkeys(range(12, 60), (pytest.mark.slow, pytest.mark.long))}
SEEDS = [pytest.param(seed, marks=_MARKS.get(seed, pytest.mark.slow)) for seed in range(60)]


class Design:
    def __init__(self, run, seed):
        self.run, self.rng = run, random.Random(f"design {seed}")
        self.unit = ["examples", "tokens", "loss_tokens"][seed // 3 % 3]
        self.toml = run.sheet.with_suffix(".toml").read_text()
        # By dataset: its weight under the default rate, and what one epoch of its tasks costs.
        self.weights, self.epoch = Counter(), Counter()
        for number, task in enumerate(run.tasks):
            own = [other for other in run.tasks if other.dataset is task.dataset]
            cost = sum(self.cost(run.expected(number, row)) for row in task.kept)
            rows = len({row for other in own for row in other.kept})
            self.weights[task.dataset.name] += rows * cost / len(task.kept) / len(own)
            self.epoch[task.dataset.name] += cost
        self.ends = self.rng.choice([[1], [1], [0.7, 1], [0.2, 0.5, 1]])
        examples = sum(len(task.kept) for task in run.tasks)
        epochs = math.ceil(2000 / examples)
        self.budget = epochs * self.epoch.total()
        self.max_epochs = math.ceil(epochs * 1.2) if self.ends == [1] else None

    def cost(self, example):
        ids, labels = example
        if self.unit == "examples":
            return 1
        if "tokens" not in self.run.lengths:
            return len(labels) + len(ids) * (self.unit == "tokens")
        return len(ids) if self.unit == "tokens" else sum(x != NO_LOSS for x in labels)

    def open(self):
        """Draws new shares for every phase, and opens the batches of that mixture."""
        names, run = list(self.weights), self.run
        self.shares = [
            {name: self.rng.randint(1, 24) / 100 for name in names if self.rng.random() < 0.6}
            for _ in self.ends
        ]
        lines = ["[mixtures.train]", 'groups = ["train"]', f'unit = "{self.unit}"']
        lines += [f"budget = {self.budget}", f"max_epochs = {self.max_epochs or 10**6}"]
        for end, shares in zip(self.ends, self.shares, strict=True):
            lines += ["[[mixtures.train.phases]]", f"until = {end}"]
            lines += [f"shares.{name} = {share}" for name, share in shares.items()]
        run.sheet.with_suffix(".toml").write_text("\n".join([self.toml, *lines]))
        options = {"batch_size": 8, "lengths": run.lengths, "pack": run.pack, **run.options}
        return promptmix.batches("train", run.sheet, **options)

    def read(self, batches, steps=None):
        examples = []
        for batch in islice(batches, steps):
            found = []
            for example in unpacked(batch):
                mark = re.search(r"#(\d+):(\d+)", self.run.tokens.decode(example[0][:24]))
                found.append((int(mark[1]), int(mark[2]), example))
            if batches.step % 8 == 1:
                sources = [{"task": self.run.tasks[n].name, "row": row} for n, row, _ in found]
                assert batches.sources(batches.step - 1) == sources
            examples += found
        return examples

    def amounts(self, examples):
        amounts = Counter()
        for task, _, example in examples:
            amounts[self.run.tasks[task].dataset.name] += self.cost(example)
        return amounts

    def check_shares(self, before, examples):
        """`examples` run from the end of `before` to the end of the budget."""
        given, rest = self.amounts(before), iter(examples)
        spent = given.total()
        limits = {n: (self.max_epochs or math.inf) * x - given[n] for n, x in self.epoch.items()}
        for end, shares in zip(self.ends, self.shares, strict=True):
            size, phase = end * self.budget - spent, []
            while spent < end * self.budget and (example := next(rest, None)):
                phase.append(example)
                spent += self.cost(example[2])
            expected = dataset_amounts(max(0, size), shares, self.weights, limits)
            found = self.amounts(phase)
            # In a small budget, one long example may be more than a point.
            longest = max((self.cost(example) for _, _, example in phase), default=0)
            slack = max(0.002 * size + 3, 2 * longest)
            assert {name: found[name] for name in expected} == pytest.approx(expected, abs=slack)
        total = self.amounts(before + examples).total()
        assert total == pytest.approx(self.budget, rel=0.01 * (self.unit != "examples"))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_designed_run_with_a_change(seed, request, tmp_path, sample_vocabulary):
    model = functools.partial(request.getfixturevalue, "tiny_chat")
    design = Design(Run(seed, tmp_path, sample_vocabulary, model, most_rows=60), seed)
    batches, before = design.open(), []
    if seed % 2:
        before = design.read(batches, design.rng.randrange(batches.length // 2))
        state, batches = json.dumps(batches.state_dict()), design.open()
        batches.load_state_dict(json.loads(state), allow_change=True)
    examples = design.read(batches)

    design.check_shares(before, examples)
    check_order(design.run, before + examples)
    counts = Counter((task, row) for task, row, _ in before + examples)
    for number, task in enumerate(design.run.tasks):
        seen = [counts[number, row] for row in task.kept]
        assert max(seen) <= min(min(seen) + 1, design.max_epochs or math.inf)
