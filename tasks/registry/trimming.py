"""Steps that every task ends with.

Each is a `tf.function`, so it is traced and optimised once for all tasks with the same features,
where seqio's own would be once for each of a mixture's hundreds of tasks.
"""

from collections.abc import Mapping

import tensorflow as tf

from ..examples.formats import SEQ2SEQ_KEPT_ENDS
from .tensors import Example, without_autograph


def trim_keeping_eos(
    dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None = None
) -> tf.data.Dataset:
    """Cuts inputs and targets to length. seqio's own trimming would cut a target's EOS off.

    Without the default, `seqio.Evaluator` would refuse to find the lengths by itself.
    """
    limits = side_limits(sequence_length)
    return _trim(dataset, tuple(limits.items())) if limits else dataset


def side_limits(sequence_length: Mapping[str, int] | None) -> dict[str, int]:
    lengths = sequence_length or {}
    return {side: int(lengths[side]) for side in SEQ2SEQ_KEPT_ENDS if lengths.get(side)}


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def _trim(dataset: tf.data.Dataset, limits: tuple[tuple[str, int], ...]) -> tf.data.Dataset:
    def shorten(ids: tf.Tensor, limit: int, end: int) -> tf.Tensor:
        return tf.concat([ids[:-end][: limit - end], ids[-end:]], 0) if end else ids[:limit]

    def trim(example: Example) -> Example:
        ends = SEQ2SEQ_KEPT_ENDS
        return {**example, **{side: shorten(example[side], n, ends[side]) for side, n in limits}}

    return dataset.map(without_autograph(trim))


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def keep_features(dataset: tf.data.Dataset, names: tuple[str, ...]) -> tf.data.Dataset:
    def select(example: Example) -> Example:
        return {name: value for name, value in example.items() if name in names}

    return dataset.map(without_autograph(select))
