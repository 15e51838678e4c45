"""A stream of packed batches that ends gives every example, also those that found no room."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest

import promptmix
from promptmix.mixing import windows
from promptmix.mixing.packing import pack_tightly
from promptmix.mixing.sizes import SizeReader
from promptmix.mixing.window_size import WindowSize

LENGTHS = {"inputs": 128, "targets": 16}
ECHO = [{"name": "t", "jinja": "{{ text }} ||| the"}]


@pytest.fixture
def tight(monkeypatch):
    """The 240 examples of sample_train are four windows, each with too few rows."""

    def too_few_rows(reader, phase, room):
        return WindowSize(64, 7), (sizes := reader.read(phase[:64])), pack_tightly(sizes, room)

    monkeypatch.setattr(windows, "window_size", too_few_rows)


@pytest.fixture
def made(monkeypatch):
    """The numbers of the tight windows that this process reads."""
    numbers, read = [], SizeReader.read

    def recorded(self, positions, **options):
        if isinstance(positions, range):  # And not the tail's.
            numbers.append(positions.start // 64)
        return read(self, positions, **options)

    monkeypatch.setattr(SizeReader, "read", recorded)
    return numbers


def batches(**options):
    options = {"batch_size": 6, "lengths": LENGTHS, "epochs": 1} | options
    return promptmix.batches("sample_train", "sample", **options)


def arrays(source):
    return [{name: np.asarray(x) for name, x in batch.items()} for batch in source]


def held(source, ids="encoder_input_tokens", segments="encoder_segment_ids"):
    return Counter(
        tuple(row[own == number].tolist())
        for batch in source
        for row, own in zip(batch[ids], batch[segments], strict=True)
        for number in range(1, own.max() + 1)
    )


@pytest.fixture
def late_long_rows(write_experiment):
    """Opens batches of two windows, of which only the second has examples that fill a row."""

    def sheet(long):
        rows = [{"text": "the " * (100 if row in long else 7)} for row in range(8192)]
        return write_experiment(rows={"d": rows}, templates={"d": ECHO})

    def open_batches(epochs):
        order = promptmix.stream("train", sheet(()), epochs=epochs).order
        long = set(order.locate(range(4096, 4126))[1].tolist())
        options = {"batch_size": 1000, "lengths": {"inputs": 16, "targets": 8}, "epochs": epochs}
        return promptmix.batches("train", sheet(long), **options)

    return open_batches


def test_long_rows_that_the_first_window_lacks_follow_the_last_batch(late_long_rows, caplog):
    stream = late_long_rows(epochs=1)

    # A window has 2,048 rows of two examples and a margin of 6. The long ones need 15 more.
    rows = [int(batch["encoder_segment_ids"].any(axis=1).sum()) for batch in stream]
    assert rows == [1000, 1000, 1000, 1000, 108, 9]
    assert (stream.counts.examples, stream.counts.truncated_inputs) == (8192, 30)
    assert stream.counts.overflow == 0
    assert "no room" not in caplog.text


def test_an_endless_stream_counts_and_logs_examples_without_room(late_long_rows, caplog):
    stream = late_long_rows(epochs=None)
    assert len(list(islice(stream, 4))) == 4
    # One for each of the 9 missing rows, since those with the fewest examples are left out.
    assert (stream.counts.overflow, stream.counts.truncated_inputs) == (9, 21)
    assert "no room to pack 9 " in caplog.text


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 2}, {"batch_size": 100}, {"row_lengths": LENGTHS | {"inputs": 160}}],
)
def test_every_example_comes_once_over_any_shards_and_from_any_start(tight, options, monkeypatch):
    monkeypatch.setattr("promptmix.mixing.batches.core_count", lambda: 1)
    stream = batches(**options)
    whole = list(stream)
    examples = promptmix.stream("sample_train", "sample", epochs=1)
    assert held(whole) == Counter(tuple(x["inputs"][:128]) for x in examples)
    assert stream.step == len(whole) == batches(**options).length
    assert not stream.is_before_tail(len(whole) - 1)

    halves = zip(*(batches(**options, shard=(index, 2)) for index in range(2)), strict=True)
    np.testing.assert_equal([{k: np.vstack([a[k], b[k]]) for k in a} for a, b in halves], whole)
    for step in (1, len(whole) - 1, len(whole), len(whole) + 1):
        resumed = batches(**options)
        resumed.load_state_dict(stream.state_dict(consumed=step))
        np.testing.assert_equal(list(resumed), whole[step:])


def test_a_decoder_only_model_gets_every_example_too(tight, tiny_chat):
    stream = batches(model=tiny_chat, lengths={"tokens": 512})
    examples = promptmix.stream("sample_train", "sample", model=tiny_chat, epochs=1)
    expected = Counter(tuple(x["input_ids"]) for x in examples)
    assert held(stream, "input_ids", "segment_ids") == expected
    assert stream.step > 5


def test_only_the_tail_and_the_length_read_other_windows(tight, made):
    stream = batches(start_step=3)
    assert len(list(islice(stream, 2))) == 2
    assert made == [0, 2, 3]
    next(stream)
    assert made == [0, 2, 3, 1]
    made.clear()
    list(batches())
    assert made == [0, 1, 2, 3]


def test_datasets_have_the_tail_and_start_without_it(tight, made):
    whole = list(batches())
    made.clear()
    by_torch, by_tensorflow = promptmix.torch_dataset(batches()), promptmix.tf_dataset(batches())
    by_torch[0]
    assert made == [0, 0]
    np.testing.assert_equal(list(by_tensorflow.as_numpy_iterator()), whole)
    assert len(by_torch) == len(by_tensorflow) == len(whole)
    np.testing.assert_equal(list(by_torch), whole)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "fork"},
        pytest.param(
            {"num_workers": 2, "multiprocessing_context": "spawn"}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_loader_moves_the_stream_by_what_it_has_handed_over(tight, options):
    plain, stream = batches(start_step=1), batches(start_step=1)
    np.testing.assert_equal(next(stream), next(plain))
    loader = promptmix.torch_loader(stream, **options)
    for expected, batch in zip(plain, loader, strict=True):
        np.testing.assert_equal(arrays([batch]), [expected])
        assert (stream.step, stream.counts) == (plain.step, plain.counts)
        assert stream.state_dict() == plain.state_dict()
    assert stream.step > 5


@pytest.mark.parametrize("shard", [(0, 1), (1, 2)])
def test_a_loader_makes_the_tail_from_what_its_workers_have_read(tight, made, shard, monkeypatch):
    monkeypatch.setattr("promptmix.mixing.batches.core_count", lambda: 1)
    whole = list(batches(shard=shard))
    made.clear()
    options = {"num_workers": 2, "multiprocessing_context": "fork"}
    np.testing.assert_equal(arrays(promptmix.torch_loader(batches(shard=shard), **options)), whole)
    assert made == [0]  # It gives the size.


def test_a_loader_refuses_what_would_make_the_position_wrong():
    stream = batches()
    with pytest.raises(TypeError, match="does not take in_order"):
        promptmix.torch_loader(stream, in_order=False)
    with pytest.raises(TypeError, match="Use torch_dataset"):
        promptmix.torch_loader(promptmix.stream("sample_train", "sample"))
    state, loader = stream.state_dict(), promptmix.torch_loader(stream)
    next(loader)
    stream.load_state_dict(state)
    with pytest.raises(RuntimeError, match="moved from step 1 to 0"):
        next(loader)


@pytest.mark.parametrize("step", [3, 5, 6])
def test_examples_that_found_no_room_are_carried_over_a_resume_and_a_change(tight, step):
    first, resumed, changed = batches(), batches(), batches(epochs=2)
    seen = held(islice(first, 2))
    resumed.load_state_dict(first.state_dict())
    seen += held(islice(resumed, step - 2))
    changed.load_state_dict(resumed.state_dict(), allow_change=True)

    assert resumed.end_step == 5 < resumed.step + len(list(resumed))
    assert seen + held(changed) == held(batches(epochs=2))
