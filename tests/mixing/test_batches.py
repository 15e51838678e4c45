from collections import Counter
from itertools import islice

import numpy as np
import pytest

import promptmix

LENGTHS = {"inputs": 128, "targets": 16}


def batches(**options):
    return promptmix.batches(
        "sample_train", "sample", **{"batch_size": 4, "lengths": LENGTHS} | options
    )


def unpack(batch):
    """The examples of each row, as pairs of inputs and targets."""
    sides = [
        ("encoder_input_tokens", "encoder_segment_ids"),
        ("decoder_target_tokens", "decoder_segment_ids"),
    ]
    return [
        [
            tuple(
                tuple(batch[ids][row][batch[segments][row] == n].tolist())
                for ids, segments in sides
            )
            for n in range(1, count + 1)
        ]
        for row, count in enumerate(batch["encoder_segment_ids"].max(axis=1))
    ]


def trimmed(example):
    return tuple(example["inputs"][:128]), (*example["targets"][:-1][:15], 1)


def as_lists(batch):
    return {name: value.tolist() for name, value in batch.items()}


def test_batches_hold_exactly_the_examples_of_the_stream_and_count_them():
    stream = batches(batch_size=64, epochs=40)
    packed = Counter(example for batch in stream for row in unpack(batch) for example in row)
    examples = list(promptmix.stream("sample_train", "sample", epochs=40))

    assert packed == Counter(map(trimmed, examples))
    counts = stream.counts
    assert (counts.examples, counts.overflow) == (9600, 0)
    assert counts.truncated_targets == sum(len(x["targets"]) > 16 for x in examples) > 0
    assert counts.input_tokens + counts.input_padding == stream.length * 64 * 128


def test_a_step_is_the_same_from_any_start_and_over_any_shards():
    whole = list(map(as_lists, islice(batches(batch_size=600), 6)))
    halves = [next(batches(batch_size=600, start_step=5, shard=(index, 2))) for index in range(2)]
    joined = {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}
    assert as_lists(joined) == whole[5] != whole[4]
    assert all(unpack(next(batches(start_step=10**9))))


@pytest.mark.parametrize("pack", [True, False])
def test_the_layout_is_seqios(seqio, pack):
    import tensorflow as tf

    batch = next(batches(pack=pack))
    first = next(promptmix.stream("sample_train", "sample"))
    row = unpack(batch)[0] if pack else [trimmed(first)]
    examples = tf.data.Dataset.from_generator(
        lambda: (dict(zip(LENGTHS, pair, strict=True)) for pair in row),
        output_signature=dict.fromkeys(LENGTHS, tf.TensorSpec([None], tf.int32)),
    )
    (expected,) = seqio.EncDecFeatureConverter(pack=pack)(examples, LENGTHS).as_numpy_iterator()
    assert {name: value[0].tolist() for name, value in batch.items()} == as_lists(expected)


def test_pytorch_and_tensorflow_give_the_same_batches():
    expected = list(map(as_lists, batches(epochs=1)))
    assert list(map(as_lists, promptmix.torch_dataset(batches(epochs=1)))) == expected
    dataset = promptmix.tf_dataset(batches(epochs=1))
    assert list(map(as_lists, dataset.as_numpy_iterator())) == expected
