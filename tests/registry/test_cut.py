"""Uncached reads get the stream's cut. Cached ones have no rows, and lose the middle."""

import pytest

import promptmix
from promptmix.examples.lazy import LazySplit
from promptmix.speech.markers import PLACEHOLDER_ID, PLACEHOLDER_LENGTH

TEMPLATE = {
    "name": "ask",
    "jinja": "Read {{ text }} and {{ other }} Is it good? ||| {{ answer_choices[label] }}",
    "answer_choices": "no ||| yes",
}
ROWS = [{"text": "the cat sat " * n, "other": "a dog " * 30, "label": n % 2} for n in range(1, 40)]
LENGTHS = {"inputs": 41, "targets": 8}


@pytest.fixture
def sheet(write_experiment):
    return write_experiment(None, "", {"d": [TEMPLATE]}, {"d": ROWS})


def inputs(dataset):
    return [each["inputs"].tolist() for each in dataset.as_numpy_iterator()]


def test_uncached_reads_are_cut_as_the_stream_is_and_counted(seqio, sheet):
    split = LazySplit(promptmix.load(sheet).tasks["d_ask"], "train")
    expected = split.cut(split.of_rows(range(len(ROWS))).table, LENGTHS)["inputs"].to_pylist()
    promptmix.register(sheet)
    task, twin = map(seqio.get_mixture_or_task, ["d_ask", "d_ask_score_eval"])
    assert inputs(task.get_dataset(LENGTHS, shuffle=False)) == expected
    assert +task.source.truncated == {"inputs": len(ROWS)}
    assert inputs(twin.get_dataset(LENGTHS, shuffle=False))[::2] == expected
    endless = seqio.get_mixture_or_task("train").get_dataset(LENGTHS, num_epochs=None, seed=0)
    assert sorted(inputs(endless.take(len(ROWS)))) == sorted(expected)
    assert task.source.truncated["inputs"] >= 2 * len(ROWS)


def test_cached_reads_lose_the_middle(seqio, sheet, cli, tmp_path):
    assert cli("cache", "d_ask", "-e", sheet, "--out", tmp_path / "cache").status == 0
    seqio.set_global_cache_dirs([str(tmp_path / "cache")])
    promptmix.register(sheet)
    task = seqio.get_mixture_or_task("d_ask")
    whole = inputs(task.get_dataset(None, use_cached=True, shuffle=False))
    cut = inputs(task.get_dataset(LENGTHS, use_cached=True, shuffle=False))
    assert cut == [ids[:21] + ids[-20:] for ids in whole]


def test_a_cached_clip_keeps_its_placeholders(seqio, write_speech, cli, tmp_path):
    sheet, lengths = write_speech((0.3,)), {"inputs": PLACEHOLDER_LENGTH + 3, "targets": 8}
    assert cli("cache", "tones_write", "-e", sheet, "--out", tmp_path / "cache").status == 0
    seqio.set_global_cache_dirs([str(tmp_path / "cache")])
    promptmix.register(sheet)
    task = seqio.get_mixture_or_task("tones_write")
    [whole] = inputs(task.get_dataset(None))
    expected = [*whole[:2], *[PLACEHOLDER_ID] * PLACEHOLDER_LENGTH, whole[-1]]
    assert inputs(task.get_dataset(lengths, use_cached=True)) == [expected]
    assert inputs(task.get_dataset(lengths)) == [expected]
