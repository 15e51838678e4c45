"""Steps that every task ends with.

Each is a `tf.function`, so it is traced and optimised once for all tasks with the same features,
where seqio's own would be once for each of a mixture's hundreds of tasks.
"""

from collections.abc import Mapping

import tensorflow as tf

from ..examples.formats import format_of
from ..experiment.specs import TaskSpec
from .model_checks import check_model
from .tensors import Example, without_autograph


def trim_keeping_ends(
    dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None = None, *, task: TaskSpec
) -> tf.data.Dataset:
    """Cuts to length. seqio's own trimming would cut off a target's EOS and an answer's header.

    `sequence_length` needs its default, or `seqio.Evaluator` refuses to infer the lengths.
    """
    limits, ends = side_limits(sequence_length), format_of(task).kept_ends
    check_model(task, limits)
    cuts = tuple((side, limit, ends[side]) for side, limit in limits.items())
    return _trim(dataset, cuts) if cuts else dataset


def side_limits(sequence_length: Mapping[str, int] | None) -> dict[str, int]:
    lengths = sequence_length or {}
    return {side: int(lengths[side]) for side in ("inputs", "targets") if lengths.get(side)}


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def _trim(dataset: tf.data.Dataset, cuts: tuple[tuple[str, int, int], ...]) -> tf.data.Dataset:
    def shorten(ids: tf.Tensor, limit: int, end: int) -> tf.Tensor:
        return tf.concat([ids[:-end][: limit - end], ids[-end:]], 0) if end else ids[:limit]

    def trim(example: Example) -> Example:
        return {**example, **{side: shorten(example[side], n, end) for side, n, end in cuts}}

    return dataset.map(without_autograph(trim))


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def keep_features(dataset: tf.data.Dataset, names: tuple[str, ...]) -> tf.data.Dataset:
    def select(example: Example) -> Example:
        return {name: value for name, value in example.items() if name in names}

    return dataset.map(without_autograph(select))
