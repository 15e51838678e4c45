"""Packed batches beside the same stream with one example to a row."""

from collections import Counter, defaultdict, deque
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import promptmix
from promptmix.mixing import blocks, window_size
from promptmix.mixing.packing import LOOK_AHEAD
from promptmix.system.migrations import with_old_defaults

TEMPLATES = [{"name": "t", "jinja": "{{ text }} ||| {{ answer }}"}]
FEATURES = {
    "input_ids": "segment_ids",
    "encoder_input_tokens": "encoder_segment_ids",
    "decoder_target_tokens": "decoder_segment_ids",
}


@pytest.fixture(params=["t5", "chat"])
def open_batches(request, write_experiment, tiny_chat):
    """Takes each dataset's rows as counts of words in the input and in the target."""

    def write(*datasets):
        rows = {
            f"d{number}": [
                {"text": f"{number} {row}" + " the" * int(text), "answer": "the " * int(answer)}
                for row, (text, answer) in enumerate(words)
            ]
            for number, words in enumerate(datasets)
        }
        sheet = write_experiment(rows=rows, templates=dict.fromkeys(rows, TEMPLATES))

        def batches(length, batch_size=64, **options):
            options["lengths"] = {"inputs": length, "targets": length // 4}
            if request.param == "chat":
                options |= {"model": tiny_chat, "lengths": {"tokens": length}}
            return promptmix.batches("train", sheet, batch_size=batch_size, **options)

        return batches

    return write


def skewed(seed, count, median=12, spread=0.8):
    return 1 + np.random.default_rng(seed).lognormal(np.log([median, 2]), spread, (count, 2))


def rows_of(batch):
    """For each row, its examples as bytes."""
    sides = [(batch[ids], batch[own]) for ids, own in FEATURES.items() if ids in batch]
    return [
        [
            b"|".join(ids[row][own[row] == number].tobytes() for ids, own in sides)
            for number in range(1, count + 1)
        ]
        for row, count in enumerate(sides[0][1].max(axis=1))
    ]


def examples_of(batches):
    return (example for batch in batches for row in rows_of(batch) for example in row)


def one_by_one(batches):
    for batch in batches:
        if "input_ids" in batch:
            yield from examples_of([batch])
        else:
            sides = batch["encoder_input_tokens"], batch["decoder_target_tokens"]
            for row in zip(*sides, strict=True):
                if row[1].any():
                    yield b"|".join(ids[ids > 0].tobytes() for ids in row)


def positions_of(packed, unpacked):
    """Where each example is in the stream. Copies of one are matched in their order."""
    positions = defaultdict(deque)
    for position, example in enumerate(unpacked):
        positions[example].append(position)
    return np.array([positions[example].popleft() for example in packed])


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(window_size, "MOST_TOKENS", 2**15)


@pytest.mark.parametrize("seed", range(6))
def test_packing_loses_nothing_and_keeps_the_order(open_batches, small_windows, seed):
    random = np.random.default_rng(seed)
    counts = random.choice([3, 40, 700], 1 + seed % 3)
    batches = open_batches(
        skewed(seed, 1000, random.choice([5, 30])),
        *(skewed(seed, n, random.choice([3, 60]), random.uniform(0, 1.3)) for n in counts),
    )
    length, epochs = int(random.choice([128, 256, 1024])), [None, 3][seed % 2]
    stream = batches(length, seed=seed, epochs=epochs)
    packed = list(islice(examples_of(stream), None if epochs else 4000))
    unpacked = one_by_one(batches(length, seed=seed, epochs=epochs, pack=False))
    positions = positions_of(packed, islice(unpacked, len(packed) + LOOK_AHEAD))

    assert abs(positions - np.arange(len(packed))).max() < LOOK_AHEAD
    assert stream.counts.overflow == 0
    if epochs:
        assert len(packed) == stream.counts.examples == epochs * (1000 + counts.sum())


@pytest.mark.parametrize("length", [256, 2048, 8192])
def test_each_epoch_holds_nearly_every_row(open_batches, length):
    examples = examples_of(open_batches(skewed(0, 1000))(length, batch_size=4))
    for _ in range(3):
        assert len(set(islice(examples, 1000))) >= 950


@pytest.mark.parametrize("seed", range(2))
def test_any_step_is_reached_at_once_over_any_shards(open_batches, small_windows, seed):
    batches = open_batches(skewed(seed, 1500, 20), skewed(seed, 7, 50))
    whole = list(islice(batches(256, 60), 30))
    for step in np.random.default_rng(seed).integers(30, size=2):
        shards = int(step % 3 + 2)
        parts = [next(batches(256, 60, start_step=step, shard=(n, shards))) for n in range(shards)]
        joined = {name: np.vstack([part[name] for part in parts]) for name in parts[0]}
        np.testing.assert_equal(joined, whole[step])
    assert all(rows_of(next(batches(256, 60, start_step=10**12))))


def test_a_steps_position_has_all_earlier_examples_behind_it(open_batches, small_windows):
    batches = open_batches(skewed(0, 1500, 20))
    stream, unpacked = batches(256, epochs=2), list(one_by_one(batches(256, epochs=2, pack=False)))
    given = []
    for batch in stream:
        given += examples_of([batch])
        waiting = np.setdiff1d(np.arange(3001), positions_of(given, unpacked))
        position, passed_over = stream.position_at(stream.step)
        assert [*passed_over, *range(position, 3001)] == waiting.tolist()


@pytest.mark.parametrize(("length", "rows"), [(1024, 1100), (131_072, 24)])
def test_spare_room_is_spread(open_batches, length, rows):
    stream = open_batches(skewed(0, 5000))(length, batch_size=rows // 4)
    for batch in islice(stream, 4):
        fills = [(batch[name] > 0).mean(axis=1) for name in FEATURES.values() if name in batch]
        assert np.max(fills, axis=0).min() > 0.4


def test_chat_has_little_padding(write_experiment, tiny_chat):
    rows = [{"text": "the " * int(a), "answer": "the " * int(b)} for a, b in skewed(0, 3000)]
    sheet = write_experiment(rows={"d": rows}, templates={"d": TEMPLATES})
    stream = promptmix.batches(
        "train", sheet, model=tiny_chat, batch_size=64, lengths={"tokens": 1024}
    )
    while stream.counts.examples < 70_000:
        next(stream)
    assert stream.counts.padding < 0.02 * stream.counts.tokens
    assert stream.counts.overflow == 0


def test_a_window_that_tokens_bound_has_little_padding(write_experiment, tiny_chat, monkeypatch):
    """It has 1,024 rows, as it would with examples of thousands of tokens in rows of 32,768."""
    monkeypatch.setattr(window_size, "MOST_TOKENS", 2**19)
    sizes = skewed(0, 9000, median=30, spread=1.1)
    rows = [{"text": "the " * int(words), "answer": "the"} for words, _ in sizes]
    sheet = write_experiment(rows={"d": rows}, templates={"d": TEMPLATES})
    stream = promptmix.batches(
        "train", sheet, model=tiny_chat, batch_size=64, lengths={"tokens": 512}
    )
    while stream.counts.examples < 30_000:
        next(stream)
    assert stream.counts.padding < 0.065 * (stream.counts.tokens + stream.counts.padding)
    assert stream.counts.overflow == 0


@pytest.mark.parametrize("sizes", [(70, 58), (45, 35)])
def test_no_example_is_lost_where_few_fit_in_a_row(write_experiment, tiny_chat, monkeypatch, sizes):
    """The count of the longer examples decides the rows, and varies far more than the tokens."""
    monkeypatch.setattr(window_size, "MOST_TOKENS", 2**16)

    def write(counts):
        rows = [{"text": "the " * int(count), "answer": "the"} for count in counts]
        sheet = write_experiment(rows={"d": rows}, templates={"d": TEMPLATES})
        options = {"model": tiny_chat, "batch_size": 256, "lengths": {"tokens": 128}}
        return partial(promptmix.batches, "train", sheet, **options)

    frame = np.count_nonzero(next(write([9])(pack=False))["segment_ids"][0]) - 9
    batches = write(np.random.default_rng(0).choice(sizes, 9000, p=[0.8, 0.2]) - frame)
    for seed in range(10):
        stream = batches(seed=seed)
        while stream.counts.examples < 9000:
            next(stream)
        assert stream.counts.overflow == 0


@pytest.fixture
def made(monkeypatch):
    """How often each example has been tokenised."""
    counts, take_all = Counter(), blocks.take_all

    def counted(requests, limits):
        counts.update(index for request in requests for index in request.indices.tolist())
        return take_all(requests, limits)

    monkeypatch.setattr(blocks, "take_all", counted)
    return counts


@pytest.mark.parametrize(("count", "words", "length"), [(24, 6000, 32_768), (6000, 5, 2048)])
def test_the_first_window_makes_and_holds_each_example_once(
    open_batches, made, count, words, length
):
    stream = open_batches(skewed(0, count, words, 0.2))(length, batch_size=2)
    before = pa.total_allocated_bytes()
    next(stream)
    assert made == dict.fromkeys(range(count), 1)
    assert pa.total_allocated_bytes() - before < 2**24


def test_a_window_of_long_examples_is_sized_by_tokens(open_batches, small_windows, made):
    next(open_batches(skewed(0, 1000, 300, 0.1))(2048, batch_size=2))
    assert 16 <= len(made) <= 2**15 / 300


@pytest.mark.parametrize(
    ("lengths", "row_lengths", "epochs", "positions"),
    [
        ((128, 16), (128, 16), None, {2053: 0, 2054: 4096, 2054 * 10**6: 4096 * 10**6}),
        ((48, 12), (64, 16), None, {3507: 0, 3508: 4096}),
        ((1024, 256), (1024, 256), None, {1074: 0, 1075: 20480}),
        ((128, 16), (128, 16), 40, {4107: 4096, 4800: 8192, 4801: 9600, 10**6: 9600}),
        ((128, 16), (128, 16), 1, {117: 0, 118: 240}),
    ],
)
def test_an_old_step_gives_the_start_of_its_window(lengths, row_lengths, epochs, positions):
    """The windows' sizes are those that 0.3.0 found."""
    stream = promptmix.batches(
        "sample_train",
        with_old_defaults(promptmix.load("sample")),
        batch_size=1,
        lengths=dict(zip(("inputs", "targets"), lengths, strict=True)),
        row_lengths=dict(zip(("inputs", "targets"), row_lengths, strict=True)),
        epochs=epochs,
    )
    assert {step: stream.position_at(step, 1)[0] for step in positions} == positions
