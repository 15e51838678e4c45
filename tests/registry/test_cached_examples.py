import json
import os
from collections import Counter
from pathlib import Path

import pytest

import promptmix
from promptmix.outputs import seqio_cache
from promptmix.system.errors import PromptmixError

COUNT = {
    "name": "count",
    "jinja": "{% if n % 3 %}{{ n }} ||| {{ answer_choices[n % 2] }}{% endif %}",
    "answer_choices": "even ||| odd",
}
KEPT = [n for n in range(900) if n % 3]
# Every row of `test` is dropped.
SPLITS = {"train": range(900), "validation": range(900), "test": [0, 3]}


@pytest.fixture
def sheet(write_experiment):
    rows = {split: [{"n": n} for n in numbers] for split, numbers in SPLITS.items()}
    return write_experiment(templates={"n": [COUNT]}, rows={"n": rows})


@pytest.fixture
def out(sheet, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(seqio_cache, "FILE_BYTES", 30_000)
    result = cli("cache", "n_*", "-e", sheet, "--out", tmp_path / "cache", "--workers", 1)
    assert result.status == 0
    return tmp_path / "cache"


@pytest.fixture
def task(seqio, sheet, out):
    promptmix.register(sheet)
    seqio.set_global_cache_dirs([str(out)])
    return seqio.TaskRegistry.get("n_count")


def numbers(dataset):
    batches = dataset.map(lambda x: x["inputs_pretokenized"]).batch(10_000)
    return [int(text) for batch in batches.as_numpy_iterator() for text in batch]


def records(folder, split):
    import tensorflow as tf

    files = tf.data.TFRecordDataset(list(map(str, folder.glob(f"{split}.tfrecord*"))))
    examples = map(tf.train.Example.FromString, files.as_numpy_iterator())
    return Counter(example.SerializeToString(deterministic=True) for example in examples)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="lists open files as Linux does")
def test_a_task_keeps_one_of_its_files_open(task, out):
    examples = iter(task.get_dataset(None, use_cached=True, shuffle_buffer_size=10))
    next(examples)

    open_files = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    assert len(list(out.glob("n_count/train.tfrecord*"))) > 2
    assert sum(path.startswith(str(out)) for path in open_files) == 1


def test_a_split_of_several_files_comes_in_source_order(task):
    assert numbers(task.get_dataset(None, "validation", use_cached=True, shuffle=False)) == KEPT


def test_reading_stops_at_damage_and_names_the_file(task, out, damage):
    import tensorflow as tf

    (file,) = out.glob("n_count/validation.tfrecord-00001-*")
    damage(file)
    dataset, read = task.get_dataset(None, "validation", use_cached=True, shuffle=False), []
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{file} is damaged"):
        read.extend(int(x["inputs_pretokenized"]) for x in dataset.as_numpy_iterator())
    assert read == KEPT[: len(read)] != []

    file.unlink()
    with pytest.raises(tf.errors.NotFoundError, match=file.name):
        numbers(dataset)
    damage(out / "n_count/info.train.json")
    with pytest.raises(PromptmixError, match=r"info\.train\.json is damaged"):
        task.get_dataset(None, use_cached=True)


@pytest.mark.parametrize("more_hosts_than_files", [-1, 0, 1])
def test_hosts_with_different_seeds_get_even_and_disjoint_shares(
    seqio, task, out, more_hosts_than_files
):
    files = len(list(out.glob("n_count/train.tfrecord*")))
    hosts = files + more_hosts_than_files
    shares = [
        numbers(task.get_dataset(use_cached=True, seed=i, shard_info=seqio.ShardInfo(i, hosts)))
        for i in range(hosts)
    ]

    assert sorted(number for share in shares for number in share) == KEPT
    assert max(map(len, shares)) < 1.25 * min(map(len, shares))


@pytest.mark.parametrize("use_cached", [True, False])
def test_the_position_in_a_task_can_be_saved(task, tmp_path, use_cached):
    import tensorflow as tf

    def open_at_the_start():
        dataset = task.get_dataset(use_cached=use_cached, seed=1, num_epochs=None)
        batches = iter(dataset.map(lambda x: x["inputs_pretokenized"]).batch(700))
        return batches, tf.train.Checkpoint(batches=batches)

    (first, saved), (second, restored) = open_at_the_start(), open_at_the_start()
    next(first)
    restored.read(saved.write(tmp_path / "position")).assert_consumed()

    assert next(first).numpy().tolist() == next(second).numpy().tolist()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_training_split_without_examples_is_cached_quietly(write_experiment, cli, tmp_path):
    sheet = write_experiment(templates={"n": [COUNT]}, rows={"n": [{"n": 0}]})

    assert cli("cache", "n_count", "-e", sheet, "--out", tmp_path / "c", "--workers", 1).status == 0


@pytest.mark.slow
def test_the_stock_script_gives_the_same_examples_info_and_stats(sheet, cli, stock_cache, tmp_path):
    stock, out = stock_cache(sheet, "--min_shards=1"), tmp_path / "cache"
    cli("cache", "n_*", "-e", sheet, "--out", out, "--workers", 1)

    for name in ("n_count", "n_count_score_eval"):
        ours, theirs = out / name, stock / name
        for split in SPLITS:
            assert records(ours, split) == records(theirs, split)
        for file in ("info.train", "info.validation", *(f"stats.{split}" for split in SPLITS)):
            assert (ours / f"{file}.json").read_bytes() == (theirs / f"{file}.json").read_bytes()
        # seqio cannot read this.
        assert json.loads((theirs / "info.test.json").read_text()) == {}
