import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

import promptmix
from promptmix.mixing.sizes import SizeReader


@pytest.fixture
def grain():
    import grain

    return grain


def examples(**options):
    return promptmix.stream("sample_train", "sample", **options)


def batches(**options):
    lengths = {"inputs": 64, "targets": 16}
    return promptmix.batches("sample_train", "sample", batch_size=100, lengths=lengths, **options)


@pytest.mark.parametrize("stream", [examples, batches])
def test_it_has_the_streams_length_and_items(stream):
    expected, source = list(stream(epochs=2)), promptmix.indexable(stream(epochs=2))
    assert len(source) == len(expected)
    np.testing.assert_equal([source[n] for n in np.arange(len(source))[::-1]], expected[::-1])
    for outside in (-1, len(source)):
        with pytest.raises(IndexError):
            source[outside]
    assert len(promptmix.indexable(stream())) == sys.maxsize


def test_it_loads_no_framework():
    code = (
        "import promptmix, sys; promptmix.indexable(promptmix.stream('sample_train', 'sample'))[5];"
        "assert not {'torch', 'tensorflow', 'jax', 'grain'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_grains_threads_give_the_batches_in_order_and_read_each_window_once(grain, monkeypatch):
    expected, starts, read = list(islice(batches(), 120)), [], SizeReader.read

    def recorded(self, positions, **options):
        starts.append(positions.start)
        return read(self, positions, **options)

    monkeypatch.setattr(SizeReader, "read", recorded)
    dataset = grain.MapDataset.source(promptmix.indexable(batches()))[:120]
    np.testing.assert_equal(list(dataset.to_iter_dataset()), expected)
    assert starts == [0, 4096, 8192]


def test_grain_resumes_the_same_stream_and_refuses_another(grain):
    def open_loader(seed):
        source = promptmix.indexable(examples(seed=seed, epochs=1))
        sampler = grain.samplers.SequentialSampler(len(source))
        return iter(grain.DataLoader(data_source=source, sampler=sampler))

    first, second = open_loader(0), open_loader(0)
    assert list(islice(first, 7)) == list(islice(examples(epochs=1), 7))
    second.set_state(first.get_state())
    assert list(second) == list(examples(epochs=1, start=7))
    with pytest.raises(ValueError, match="does not match"):
        open_loader(1).set_state(first.get_state())


@pytest.mark.slow
def test_grains_worker_processes_give_the_batches_in_order(grain):
    dataset = grain.MapDataset.source(promptmix.indexable(batches(epochs=30))).to_iter_dataset()
    workers = grain.MultiprocessingOptions(num_workers=2)
    np.testing.assert_equal(list(dataset.mp_prefetch(workers)), list(batches(epochs=30)))
