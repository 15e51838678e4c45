import multiprocessing
import os
import signal
import tempfile
import threading
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import promptmix
from promptmix.mixing import blocks
from promptmix.mixing.shared_work import SharedWork
from promptmix.system.errors import TemplateError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("promptmix.mixing.batches.core_count", lambda: 2)
    return tmp_path / f"promptmix-{os.getuid()}"


def never(*arguments):
    raise AssertionError(f"{arguments} is made again")


def text(value):
    return pa.table({"text": [str(value)]})


def test_a_process_that_would_wait_makes_the_next_table():
    first, second = SharedWork(), SharedWork()
    started, helped, results = threading.Event(), threading.Event(), []

    def slowly():
        started.set()
        assert helped.wait(60)
        return text("by the first")

    def helping():
        helped.set()
        return text("by the second")

    def run_first():
        results.append(first.tables({"a": slowly, "b": never}))

    thread = threading.Thread(target=run_first)
    thread.start()
    assert started.wait(60)
    results.append(second.tables({"a": never, "b": helping}))
    thread.join()
    assert results == [[text("by the first"), text("by the second")]] * 2


def test_few_notes_are_kept_and_none_outlives_its_maker(folder):
    work = SharedWork()
    for number in range(50):
        assert work.tables({str(number): partial(text, number)}) == [text(number)]
    assert sorted(path.name for path in folder.iterdir()) == ["48", "49"]
    del work
    assert not list(folder.iterdir())


def test_a_failure_is_not_shared():
    def failing():
        raise TemplateError("fails")

    first = SharedWork()
    with pytest.raises(TemplateError):
        first.tables({"a": failing})
    assert SharedWork().tables({"a": partial(text, 0)}) == [text(0)]


def test_a_file_with_any_bit_flipped_or_cut_short_is_not_read(folder):
    first, second = SharedWork(), SharedWork()
    first.tables({"a": partial(text, 0)})
    file = Path((folder / "a").read_text().split()[0])
    whole = file.read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped):
            file.write_bytes(damaged)
            assert second.tables({"a": partial(text, "again")}) == [text("again")]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_process_leaves_only_notes_which_the_next_removes(folder, number):
    def killed():
        jobs = {"a": partial(text, "a" * 10**6), "b": partial(os.kill, os.getpid(), number)}
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        SharedWork().tables(jobs)

    process = multiprocessing.get_context("fork").Process(target=killed)
    process.start()
    process.join()
    assert 0 < sum(path.stat().st_size for path in folder.iterdir()) < 100

    survivor = SharedWork()
    assert survivor.tables({"a": partial(text, "again")}) == [text("again")]
    assert not (folder / "b").exists()


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    work = SharedWork()
    assert work.tables({"a": partial(text, 0)}) == [text(0)]
    assert not list(folder.iterdir())


def batches(**options):
    lengths = {"inputs": 64, "targets": 16}
    return promptmix.batches("sample_train", "sample", batch_size=700, lengths=lengths, **options)


def test_shards_on_one_machine_make_a_window_once(monkeypatch):
    first, second = batches(shard=(0, 2)), batches(shard=(1, 2))
    whole, half = next(batches()), next(first)
    monkeypatch.setattr(blocks, "take_all", never)
    other = next(second)
    np.testing.assert_equal({name: np.vstack([half[name], other[name]]) for name in half}, whole)


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_the_batches_in_order(context, monkeypatch, tmp_path):
    from torch.utils.data import DataLoader

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    dataset = promptmix.torch_dataset(batches())
    loader = DataLoader(dataset, None, num_workers=2, multiprocessing_context=context)
    given = [{name: x.numpy() for name, x in batch.items()} for batch in islice(loader, 12)]
    np.testing.assert_equal(given, list(islice(batches(), 12)))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_batch_leaves_a_worker_in_one_piece_and_arrives_as_without_workers(batch_size):
    import torch
    from torch.utils.data import DataLoader

    dataset = promptmix.torch_dataset(batches())
    alone, sent = (next(iter(DataLoader(dataset, batch_size, num_workers=n))) for n in (0, 1))

    assert type(sent) is dict and list(sent) == list(alone)
    torch.testing.assert_close(sent, alone, rtol=0, atol=0)
    assert len({x.untyped_storage().data_ptr() for x in sent.values()}) == 1
