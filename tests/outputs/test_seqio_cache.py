import json
import os
from collections import Counter

import numpy as np
import pytest

import promptmix
from promptmix.outputs import seqio_cache

from ..examples.chat_models import STOCK, turn, write_model

COUNT = {
    "name": "count",
    "jinja": "{% if n % 3 %}{{ n }} ||| {{ answer_choices[n % 2] }}{% endif %}",
    "answer_choices": "even ||| odd",
}
# Every row of `test` is dropped.
SPLITS = {"train": range(900), "validation": range(9), "test": [0, 3]}


@pytest.fixture
def numbers(write_experiment):
    def write(template=COUNT, **changed):
        rows = {split: [{"n": n} for n in items] for split, items in (SPLITS | changed).items()}
        return write_experiment(templates={"n": [template]}, rows={"n": rows})

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def cache(cli, tmp_path, out):
    def run(*options, name="n_count", folder=out):
        sheet = tmp_path / "mine.csv"
        return cli("cache", name, "-e", sheet, "--out", folder, "--json", "--workers", 1, *options)

    return run


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(seqio_cache, "FILE_BYTES", 60_000)
    monkeypatch.setattr(seqio_cache, "GATHER_BYTES", 30_000)
    monkeypatch.setattr(seqio_cache, "ENCODE_BYTES", 10_000)


def reused(result):
    return {task["split"]: task["reused"] for task in result.json["tasks"]}


def contents(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.glob("[!.]*/*")}


def inodes(out):
    return {path.name: path.stat().st_ino for path in out.glob("[!.]*/*")}


def examples(dataset):
    return [
        tuple((key, np.asarray(value).dtype.str, str(value)) for key, value in sorted(item.items()))
        for item in dataset.as_numpy_iterator()
    ]


def parsed(folder, split):
    import tensorflow as tf

    files = sorted(map(str, folder.glob(f"{split}.tfrecord*")))
    records = tf.data.TFRecordDataset(files).as_numpy_iterator()
    return [tf.train.Example.FromString(record) for record in records]


@pytest.mark.parametrize(
    "name", [pytest.param("n_count", marks=pytest.mark.slow), "n_count_score_eval"]
)
def test_seqio_reads_the_examples_that_it_gets_uncached(
    seqio, numbers, cache, out, small_files, name
):
    promptmix.register(numbers(train=range(400)))
    cache(name=name)
    seqio.set_global_cache_dirs([str(out)])
    task = seqio.TaskRegistry.get(name)

    def read(split, use_cached):
        return examples(task.get_dataset(None, split, use_cached, shuffle=False))

    assert len(list(out.glob("*/train.tfrecord*"))) > 1
    assert Counter(read("train", True)) == Counter(read("train", False))
    assert read("validation", True) == read("validation", False)
    assert read("test", True) == []


def test_stats_leave_out_eos(numbers, cache, out, small_files):
    numbers()
    cache()

    stats = {"examples": 600}
    for name, eos in {"inputs": 0, "targets": 1}.items():
        features = [item.features.feature[name] for item in parsed(out / "n_count", "train")]
        lengths = [len(feature.int64_list.value) - eos for feature in features]
        stats |= {f"{name}_tokens": sum(lengths), f"{name}_max_tokens": max(lengths)}
    assert json.loads((out / "n_count/stats.train.json").read_text()) == stats
    assert json.loads((out / "n_count/stats.test.json").read_text()) == {"examples": 0}


def test_train_is_shuffled_with_each_examples_choices_together(numbers, cache, out, small_files):
    numbers()
    cache(name="n_count_score_eval")

    records = parsed(out / "n_count_score_eval", "train")
    idx = np.array([item.features.feature["idx"].int64_list.value for item in records])
    order = idx[::2, 0]
    assert sorted(order) == list(range(600))
    assert idx.tolist() == [[number, choice] for number in order for choice in (0, 1)]
    assert abs(np.corrcoef(order, range(600))[0, 1]) < 0.5
    assert np.mean(np.diff(order) == 1) < 0.1


@pytest.mark.slow
def test_the_number_of_workers_changes_no_byte(numbers, cache, out, tmp_path, monkeypatch):
    monkeypatch.setattr(seqio_cache, "FILE_BYTES", 60_000)
    numbers()
    cache(name="n_*")
    cache("--workers", 2, name="n_*", folder=tmp_path / "other")

    assert contents(out) == contents(tmp_path / "other")


def test_a_second_run_writes_nothing(numbers, cache, out):
    numbers()
    assert set(reused(cache()).values()) == {False}
    before = inodes(out)

    assert set(reused(cache()).values()) == {True}
    assert inodes(out) == before


@pytest.mark.parametrize(
    "pattern", ["train.tfrecord-00001-*", "info.train.json", "stats.test.json"]
)
def test_only_a_truncated_file_is_rebuilt(numbers, cache, out, small_files, pattern):
    numbers()
    cache()
    whole, before = contents(out), inodes(out)
    (damaged,) = out.glob(f"*/{pattern}")
    os.truncate(damaged, 5)

    cache()

    assert contents(out) == whole
    others = {name for name in before if "tfrecord" in name} - {damaged.name}
    assert {name: inodes(out)[name] for name in others} == {name: before[name] for name in others}


def test_nothing_of_an_older_cache_is_left(numbers, cache, out, tmp_path, small_files):
    numbers()
    cache()
    (out / f"n_count/.{'dead' * 8}.partial").write_text("scratch")
    (out / "n_count/notes.txt").write_text("mine")
    numbers(train=range(30))

    assert reused(cache()) == {"train": False, "validation": True, "test": True}
    cache(folder=tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh") | {"n_count/notes.txt": b"mine"}


def test_splits_cached_one_by_one_add_up(numbers, cache, out, tmp_path):
    numbers()
    for split in SPLITS:
        cache("--split", split)
    cache(folder=tmp_path / "at_once")

    assert contents(out) == contents(tmp_path / "at_once")


@pytest.mark.parametrize(
    "change", [{"train": range(5)}, {"template": COUNT | {"answer_choices": "a ||| b"}}]
)
def test_a_stale_split_that_was_not_asked_for_is_removed(numbers, cache, out, change):
    numbers()
    cache()
    numbers(**change)

    assert "removed the split train" in cache("--split", "validation").err
    assert not list(out.glob("*/*train*"))
    assert (out / "n_count/COMPLETED").exists()


def test_a_task_with_a_failed_split_is_not_complete(numbers, cache, out, tmp_path):
    numbers()
    cache()
    (tmp_path / "n/validation.jsonl").write_text('{"n": \n')

    assert cache().status == 1
    assert not (out / "n_count/COMPLETED").exists()
    numbers()
    assert reused(cache()) == {"train": True, "validation": False, "test": True}
    assert (out / "n_count/COMPLETED").exists()


def test_bad_arguments_are_refused(numbers, cache):
    sheet = numbers()

    assert "is a file" in cache(folder=sheet).err
    assert "Cannot write in" in cache(folder=sheet / "below").err
    assert "not on this machine" in cache(folder="scheme://bucket").err
    assert cache("--prefix", "../up").status == 2


@pytest.mark.parametrize("name", ["train.tfrecord-00000-of-00001", "info.train.json"])
def test_a_smaller_file_of_the_users_is_refused_and_a_cut_one_is_mended(numbers, cache, out, name):
    numbers()
    cache()
    path = out / "n_count" / name
    whole, records = path.read_bytes(), (out / "n_count/validation.tfrecord-00000-of-00001")

    for mine in (b"mine", b'{"mine": 1}', records.read_bytes()):
        path.write_bytes(mine)
        assert "not a file that this command wrote" in cache().err
        assert path.read_bytes() == mine
    for size in (0, 2, 14, len(whole) - 3):
        path.write_bytes(whole[:size])
        assert "written again" in cache().err
        assert path.read_bytes() == whole


def test_a_cache_and_a_p3_export_have_every_example_of_a_conversation(write_experiment, tmp_path):
    import pyarrow.parquet as pq

    def exchange(text):
        return [turn("user", "Why?"), turn("assistant", text, reasoning_content="Hm.")]

    texts = [[f"<{n}.{k}>" for k in range(1 + n % 3)] for n in range(9)]
    rows = [{"messages": [t for text in own for t in exchange(text)]} for own in texts]
    toml = (
        f'model = "{write_model(tmp_path / "m", STOCK["qwen3"])}"\n[datasets.d]\nshape = "messages"'
    )
    sheet = write_experiment(None, toml, {}, {"d": rows})
    streamed = promptmix.stream("train", sheet, epochs=1)
    answers = sorted([id_ for id_ in each["labels"] if id_ >= 0] for each in streamed)

    cached = promptmix.cache("train", sheet, out=tmp_path / "cache", workers=1)
    exported = promptmix.export("train", sheet, out=tmp_path / "p3", schema="p3", workers=1)

    table = pq.read_table(tmp_path / "p3/d_messages/train.parquet")
    assert sorted(table["targets"].to_pylist()) == answers
    written = [text[-5:] for text in table["targets_pretokenized"].to_pylist()]
    assert written == [text for own in texts for text in own]
    stats = json.loads((tmp_path / "cache/d_messages/stats.train.json").read_text())
    assert (stats["examples"], stats["targets_tokens"]) == (18, sum(map(len, answers)))
    assert [each.splits[0].counts.examples for each in (cached, exported)] == [18, 18]
