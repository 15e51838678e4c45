import os
import tempfile
import threading
from itertools import islice

import numpy as np
import pytest

import promptmix
from promptmix.errors import TemplateError
from promptmix.locks import locked
from promptmix.mixing.sharing import SharedWork
from promptmix.mixing.windows import Windows


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("promptmix.mixing.batches.core_count", lambda: 2)
    return tmp_path / f"promptmix-{os.getuid()}"


def never(number):
    raise AssertionError(f"{number} is made again")


def test_a_process_that_would_wait_makes_the_next_result():
    first, second = SharedWork("key", 2), SharedWork("key", 2)
    started, helped = threading.Event(), threading.Event()

    def slowly(number):
        started.set()
        assert helped.wait(60)
        return f"first made {number}"

    def helping(number):
        helped.set()
        return f"second made {number}"

    thread = threading.Thread(target=first.get, args=(0, slowly, None))
    thread.start()
    assert started.wait(60)
    assert second.get(0, helping, None) == "first made 0"
    thread.join()
    assert first.get(1, never, None) == "second made 1"


def test_reading_a_finished_result_does_not_lock_others_out():
    first, second = SharedWork("key", 2), SharedWork("key", 2)
    first.get(0, str, None)
    modes = []

    def recorded(path, **options):
        modes.append(options.get("shared", False))
        return locked(path, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("promptmix.mixing.sharing.locked", recorded)
        assert second.get(0, never, None) == "0"
    assert modes == [True]


def test_few_files_are_kept_and_none_outlives_its_maker(folder):
    work = SharedWork("key", 2)
    assert [work.get(number, str, None) for number in range(50)] == list(map(str, range(50)))
    assert len(list(folder.iterdir())) == 5
    del work
    assert not list(folder.iterdir())


def test_a_failure_and_half_a_file_are_not_shared(folder):
    def failing(number):
        raise TemplateError("fails")

    first = SharedWork("key", 2)
    with pytest.raises(TemplateError):
        first.get(0, failing, None)
    assert first.get(0, str, None) == "0"
    (folder / "key-0").write_bytes((folder / "key-0").read_bytes()[:-2])
    assert SharedWork("key", 2).get(0, lambda _: "again", None) == "again"


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert SharedWork("key", 2).get(0, str, None) == "0"
    assert not list(folder.iterdir())


def batches(**options):
    lengths = {"inputs": 64, "targets": 16}
    return promptmix.batches("sample_train", "sample", batch_size=700, lengths=lengths, **options)


def test_shards_on_one_machine_make_a_window_once(monkeypatch):
    first, second = batches(shard=(0, 2)), batches(shard=(1, 2))
    whole, half = next(batches()), next(first)
    monkeypatch.setattr(Windows, "_make", lambda self, reader, number: never(number))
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
