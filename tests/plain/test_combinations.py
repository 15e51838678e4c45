"""Conversations, pairs and plain text in one mixture, with many settings at once."""

import json
import random
from collections import Counter, defaultdict

import pytest

import promptmix

from ..conftest import PET_TEMPLATES
from ..examples.chat_models import STOCK, turn, write_model
from .chat import draw_conversation
from .model import NO_LOSS
from .test_against_the_model import unpacked

LENGTH = 400
DATASETS = """
[datasets.talk]
shape = "messages"
holdout = 2
[datasets.plain]
shape = "messages"
[datasets.web]
shape = "text"
piece_length = 60
[mixtures.train]
groups = ["train"]
"""
PHASES = """
phases = [
    { until = 0.3, shares = { talk = 0.5, one = 0 } },
    { until = 0.301 },
    { shares = { plain = 0.6 } },
]
"""
BUDGETS = {"tokens": 20_000, "loss_tokens": 4000, "examples": 100}


def draw_rows(rng):
    def words(count):
        return " ".join(rng.choices(["the", "cat", "é", "漢", "<|im_end|>", "sat\n"], k=count))

    def exchanges(number):
        roles = ("user", "assistant") * rng.choice([1, 2, 9])
        return [turn(role, f"Row {number} {words(rng.choice([1, 5]))}") for role in roles]

    # These give no example. They come first, so that rows and examples are numbered differently.
    unusable = [[], [turn("user", "Hi")], [turn("user", "Hi"), turn("assistant", words(900))]]
    talk = [draw_conversation(rng.random(), odd_order=n == 4) for n in range(10)]
    plain = [{"messages": exchanges(number)} for number in range(10)]
    return {
        "talk": [*({"messages": turns} for turns in unusable), *talk],
        "plain": {"train": plain, "validation": plain[3:5]},
        "one": [{"text": "only", "label": 1}],
        "web": [{"text": words(count)} for count in (0, 1, 2, 100)],
    }


def cut(ids, labels, length):
    """It ends with the last answer that fits. None if none does."""
    if len(ids) <= length:
        return ids, labels
    ends = [n for n in range(1, length + 1) if labels[n - 1] != NO_LOSS == labels[n]]
    return (ids[: ends[-1]], labels[: ends[-1]]) if ends else None


def rows_of(batches):
    return [{name: array.tolist() for name, array in batch.items()} for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_designed_run_is_the_same_from_the_store_on_ranks_and_resumed(
    seed, write_experiment, tmp_path, monkeypatch
):
    rng, unit = random.Random(seed), [*BUDGETS][seed % 3]
    template = STOCK[["qwen3", "smollm2", "deepseek_r1_distill", "gptoss"][seed % 4]]
    toml = f'model = "{write_model(tmp_path / "model", template)}"{DATASETS}'
    toml += f'unit = "{unit}"\nbudget = {BUDGETS[unit]}{PHASES}'
    sheet = write_experiment(None, toml, {"one": PET_TEMPLATES[:1]}, draw_rows(rng))
    experiment, length = promptmix.load(sheet), LENGTH * (1 + 2 * (seed % 4 == 3))

    def batches(**options):
        sizes = {"batch_size": 4, "lengths": {"tokens": length}, "seed": seed}
        return promptmix.batches("train", experiment, **sizes, **options)

    stream, expected = batches(), defaultdict(list)
    whole = rows_of(stream)
    if unit == "examples":
        assert stream.counts.examples + stream.counts.too_long == BUDGETS[unit]
    else:
        assert getattr(stream.counts, unit) == pytest.approx(BUDGETS[unit], abs=length / 2)
    for example in promptmix.stream("*_messages", experiment, epochs=1):
        own = cut(example["input_ids"], example["labels"], length)
        expected[example["task"], example["row"]].append(own)
    assert {("plain_messages", 3), ("plain_messages", 4)}.isdisjoint(expected)
    for step, batch in enumerate(whole):
        for source, example in zip(stream.sources(step), unpacked(batch), strict=True):
            if source["task"].endswith("_messages"):
                own = expected[source["task"], source["row"]]
                assert own and (example in own or own == [None])  # It then lost part of a passage.

    for step in (rng.randrange(1, len(whole)), len(whole) - 1, len(whole)):
        resumed = batches()
        resumed.load_state_dict(json.loads(json.dumps(stream.state_dict(step))))
        assert rows_of(resumed) == whole[step:]

    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "another home"))
    experiment = promptmix.load(sheet)
    promptmix.prepare("train", experiment=experiment, workers=1)
    steps = zip(*(rows_of(batches(shard=(rank, 2))) for rank in range(2)), strict=True)
    assert [{name: a[name] + b[name] for name in a} for a, b in steps] == whole


def test_each_row_has_its_own_sequences_beside_rows_that_have_none(write_experiment, tmp_path):
    """Qwen3 forgets earlier reasoning, so each of these answers is a sequence."""
    counts, huge = [0, 3, 1, 0, 2, 1, 1], [turn("user", "Hi"), turn("assistant", "long " * 900)]
    exchange = [turn("user", "Why?"), turn("assistant", "So.", reasoning_content="Hm.")]
    rows = [{"messages": turns} for turns in (*(exchange * count for count in counts), huge)]
    model = write_model(tmp_path / "model", STOCK["qwen3"])
    toml = f'model = "{model}"\n[datasets.d]\nshape = "messages"'
    sheet = write_experiment(None, toml, {}, {"d": rows})
    given = Counter(x["row"] for x in promptmix.stream("train", sheet, epochs=1))
    assert given == Counter(dict(enumerate([*counts, 1])))

    batches = promptmix.batches("train", sheet, batch_size=1, lengths={"tokens": LENGTH}, epochs=3)
    found = [example for batch in batches for example in unpacked(batch)]
    # A skipped example leaves no gap in the segment ids, which would read as an empty example.
    assert all(ids for ids, _ in found)
    assert (len(found), batches.counts.too_long) == (3 * sum(counts), 3)


def test_an_answer_is_kept_if_its_last_token_fits(write_experiment, tmp_path):
    rows = [{"messages": [turn("user", "Why?"), turn("assistant", "So.")] * 3}]
    model = write_model(tmp_path / "model", STOCK["smollm2"])
    toml = f'model = "{model}"\n[datasets.d]\nshape = "messages"'
    experiment = promptmix.load(write_experiment(None, toml, {}, {"d": rows}))
    [whole] = promptmix.stream("train", experiment, epochs=1)
    ids, labels = whole["input_ids"], whole["labels"]
    ends = [n for n in range(1, len(ids)) if labels[n - 1] != NO_LOSS == labels[n]]
    for length in (end + more for end in ends[1:] for more in (-1, 0, 1)):
        [example] = promptmix.stream("train", experiment, epochs=1, length=length)
        assert (example["input_ids"], example["labels"]) == cut(ids, labels, length)
