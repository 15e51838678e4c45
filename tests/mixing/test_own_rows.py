"""A shard makes only its own rows once lengths are known, and gives the same batches."""

import shutil
from itertools import islice

import numpy as np
import pytest

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.mixing import blocks, sizes, window_size
from promptmix.store.lengths import measure_lengths

from ..examples.chat_models import STOCK, write_model

TEMPLATES = [
    {"name": "echo", "jinja": "{{ text }} ||| {{ answer }}"},
    {"name": "odd", "jinja": "{% if odd %}Say: {{ text }} ||| the{% endif %}"},
]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PROMPTMIX_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("promptmix.mixing.batches.core_count", lambda: 1)
    monkeypatch.setattr(window_size, "MOST_TOKENS", 2**14)
    return tmp_path / "home"


@pytest.fixture
def sheet(write_experiment):
    words = np.random.default_rng(0).lognormal([2, 0.5], 0.8, (800, 2)).astype(int) + 1
    rows = [
        {"text": f"{n} " + "the " * a, "answer": "a " * b, "odd": n % 2}
        for n, (a, b) in enumerate(words.tolist())
    ]
    return write_experiment(rows={"d": rows}, templates={"d": TEMPLATES})


@pytest.fixture
def made(monkeypatch):
    """The number of examples in each call that makes or reads some."""
    counts, take_all = [], blocks.take_all

    def counted(requests, *more):
        counts.append(sum(len(request.indices) for request in requests))
        return take_all(requests, *more)

    monkeypatch.setattr(blocks, "take_all", counted)
    return counts


def read(sheet, steps=None, **options):
    stream = promptmix.batches("train", sheet, **{"batch_size": 16, "epochs": 1} | options)
    return list(islice(stream, steps)), stream.counts


@pytest.mark.parametrize("kind", ["t5", "t5 with EOS", "chat"])
def test_batches_and_counts_are_the_same_with_any_index(sheet, home, tiny_chat, kind):
    experiment = promptmix.load(sheet)
    lengths, flags = {"inputs": 32, "targets": 8}, [{}, {"lengths_only": True}]
    if kind == "chat":
        experiment, lengths = experiment.with_model(tiny_chat), {"tokens": 48}
        flags.append({"lengths_only": True, "length": 48})
    elif kind == "t5 with EOS":
        experiment = experiment.with_changes(input_eos=True)
    options = [{"lengths": lengths, "shard": shard} for shard in [(0, 1), (3, 4)]]
    expected = [read(experiment, **each) for each in options]
    assert expected[0][1].truncated_inputs
    for each in flags:
        shutil.rmtree(home / "store", ignore_errors=True)
        assert not promptmix.prepare("train", experiment, workers=1, **each).failures
        np.testing.assert_equal([read(experiment, **each) for each in options], expected)


@pytest.mark.parametrize("limits", [{}, {"tokens": 48}])
def test_the_index_has_the_lengths_that_batches_have(sheet, tiny_chat, limits):
    experiment = promptmix.load(sheet).with_model(tiny_chat)
    indexes = measure_lengths([LazySplit(x, "train") for x in experiment.tasks.values()], limits)
    _, counts = read(experiment, lengths=limits or {"tokens": 1024})
    assert sum(index.tokens.sum() for index in indexes) == counts.tokens
    assert sum(index.loss_tokens.sum() for index in indexes) == counts.loss_tokens
    assert sorted(len(index.rows) for index in indexes) == [400, 800]


@pytest.mark.parametrize("flags", [None, {}, {"lengths_only": True}])
def test_a_shard_makes_only_its_own_examples_in_few_calls(sheet, made, flags):
    """Without packing, that takes no index."""
    if flags is not None:
        promptmix.prepare("train", sheet, workers=1, **flags)
    lengths = {"inputs": 256, "targets": 64}
    batches, counts = read(
        sheet, pack=flags is not None, lengths=lengths, shard=(0, 8), batch_size=8
    )
    assert counts.examples == sum(made) < 200
    assert len(made) < len(batches)


def test_a_worker_makes_only_its_own_steps(sheet, made):
    stream = promptmix.batches("train", sheet, batch_size=4, epochs=1, pack=False)
    source = promptmix.indexable(stream)
    given = [source[step] for step in range(1, 300, 3)]
    assert sum(made) == 400 and len(made) < 8
    np.testing.assert_equal(given, read(sheet, batch_size=4, pack=False)[0][1::3])


def test_a_second_start_makes_only_its_first_batch(sheet, made, home, monkeypatch):
    monkeypatch.setattr(sizes, "_TOKENS_WORTH_SAVING", 0)
    options = {"lengths": {"inputs": 32, "targets": 8}, "steps": 1}
    first, _ = read(sheet, **options)
    made.clear()
    second, counts = read(sheet, **options)
    assert made == [counts.examples]
    np.testing.assert_equal(second, first)

    others = [{"seed": 1}, {"lengths": {"inputs": 24, "targets": 8}}]
    with_saved = [read(sheet, **options | other) for other in others]
    shutil.rmtree(home / "index")
    np.testing.assert_equal([read(sheet, **options | other) for other in others], with_saved)


def test_an_index_is_small_and_is_stale_only_with_its_task(sheet, cli, home):
    cli("prepare", "train", "-e", sheet, "--lengths-only", "--workers", 1)
    assert sum(path.stat().st_size for path in home.glob("store/*/*/*.arrow")) < 25 * 1200
    assert "lengths only" in cli("store").out
    cli("store", "--prune", "--stale", "-e", sheet)
    assert len(list(home.glob("store/*/*/"))) == 2
    cli("store", "--prune", "--stale", "-e", "sample")
    assert not list(home.glob("store/*/*/"))


def test_a_batch_that_cannot_fit_in_memory_is_refused(sheet):
    with pytest.raises(ValueError, match=r"takes 512,000 GB.*Lower the lengths"):
        read(sheet, lengths={"inputs": 10**12, "targets": 8})


def test_the_index_has_every_part_of_a_row(write_experiment, tmp_path, made):
    def turns(words):
        answer = {"role": "assistant", "content": "a " * words + "b", "reasoning_content": "hm"}
        return [{"role": "user", "content": f"{words}?"}, answer]

    rows = [{"messages": turns(n) + turns(n % 7) * (n % 3)} for n in range(90)]
    sheet = write_experiment(
        rows={"d": rows}, templates={}, toml='[datasets.d]\nshape = "messages"'
    )
    experiment = promptmix.load(sheet).with_model(write_model(tmp_path / "m", STOCK["qwen3"]))
    options = {"lengths": {"tokens": 512}, "shard": (1, 2), "batch_size": 4}
    expected = read(experiment, **options)
    for lengths_only in (False, True):
        promptmix.prepare("train", experiment, workers=1, lengths_only=lengths_only)
        made.clear()
        np.testing.assert_equal(read(experiment, **options), expected)
    assert sum(made) == expected[1].examples
    [index] = measure_lengths([LazySplit(*experiment.tasks.values(), "train")], {})
    assert index.rows.tolist() == [n for n in range(90) for _ in range(1 + n % 3)]


@pytest.mark.parametrize("pack", [True, False])
def test_an_endless_stream_refuses_a_step_beyond_its_positions(sheet, pack):
    with pytest.raises(ValueError, match="too far"):
        read(sheet, 1, epochs=None, pack=pack, start_step=2**62)
