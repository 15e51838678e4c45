import multiprocessing
import os
import signal
import tempfile
import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import promptmix
from promptmix.mixing.blocks import BlockReader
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
    first, second = SharedWork("key", 2), SharedWork("key", 2)
    started, helped = threading.Event(), threading.Event()

    def slowly(number):
        started.set()
        assert helped.wait(60)
        return text(f"first made {number}")

    def helping(number):
        helped.set()
        return text(f"second made {number}")

    thread = threading.Thread(target=first.get, args=(0, slowly, None))
    thread.start()
    assert started.wait(60)
    assert second.get(0, helping, None) == text("first made 0")
    thread.join()
    assert first.get(1, never, None) == text("second made 1")


def test_few_files_are_kept_and_none_outlives_its_maker(folder):
    work = SharedWork("key", 2)
    assert [work.get(number, text, None) for number in range(50)] == list(map(text, range(50)))
    assert len(list(folder.iterdir())) == 5
    del work
    assert not list(folder.iterdir())


def test_a_failure_is_not_shared():
    def failing(number):
        raise TemplateError("fails")

    first = SharedWork("key", 2)
    with pytest.raises(TemplateError):
        first.get(0, failing, None)
    assert first.get(0, text, None) == text(0)


def test_a_file_with_any_bit_flipped_or_cut_short_is_not_read(folder):
    first, second = SharedWork("key", 2), SharedWork("key", 2)
    first.get(0, text, None)
    whole = (folder / "key-0").read_bytes()
    for at in range(len(whole)):
        for damaged in (
            whole[:at],
            whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :],
        ):
            (folder / "key-0").write_bytes(damaged)
            assert second.get(0, lambda _: text("again"), None) == text("again")


@pytest.mark.parametrize("started_before", [True, False])
def test_what_a_killed_process_left_is_removed_and_never_read(folder, started_before):
    def killed():
        work = SharedWork("key", 2)
        work.get(0, text, None)
        work.get(1, lambda _: os.kill(os.getpid(), signal.SIGKILL), None)

    survivor = SharedWork("key", 2)
    if started_before:
        survivor.get(2, text, None)
    process = multiprocessing.get_context("fork").Process(target=killed)
    process.start()
    process.join()
    assert (folder / "key-0").stat().st_size

    assert survivor.get(0, lambda _: text("again"), None) == text("again")
    assert (folder / "key-1").exists() == started_before


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert SharedWork("key", 2).get(0, text, None) == text(0)
    assert not list(folder.iterdir())


def batches(**options):
    lengths = {"inputs": 64, "targets": 16}
    return promptmix.batches("sample_train", "sample", batch_size=700, lengths=lengths, **options)


def test_shards_on_one_machine_make_a_window_once(monkeypatch):
    first, second = batches(shard=(0, 2)), batches(shard=(1, 2))
    whole, half = next(batches()), next(first)
    monkeypatch.setattr(BlockReader, "read", never)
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
