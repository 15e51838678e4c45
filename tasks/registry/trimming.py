"""Steps that every task ends with.

Each is a `tf.function`, so it is traced and optimised once for all tasks with the same features,
where seqio's own would be once for each of a mixture's hundreds of tasks.
"""

from collections.abc import Mapping

import tensorflow as tf

from ..examples.kinds import format_of
from ..experiment.specs import TaskSpec
from .model_checks import check_lengths
from .tensors import Example, without_autograph


def trim_ids(
    dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None = None, *, task: TaskSpec
) -> tf.data.Dataset:
    """Cuts cached examples, which have no row to render again, as the format cuts bare ids.

    `sequence_length` needs its default, or `seqio.Evaluator` refuses to infer the lengths.
    """
    limits, format = side_limits(sequence_length), format_of(task)
    check_lengths(task, sequence_length or {})
    cuts = tuple((side, tuple(format.trim(side, limit))) for side, limit in limits.items())
    return _trim(dataset, cuts) if cuts else dataset


def side_limits(sequence_length: Mapping[str, int] | None) -> dict[str, int]:
    lengths = sequence_length or {}
    return {side: int(lengths[side]) for side in ("inputs", "targets") if lengths.get(side)}


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def _trim(
    dataset: tf.data.Dataset, cuts: tuple[tuple[str, tuple[int, ...]], ...]
) -> tf.data.Dataset:
    def shorten(ids: tf.Tensor, start: int, end: int, spared: int) -> tf.Tensor:
        if spared < 0:
            return tf.concat([ids[:-end][:start], ids[-end:]], 0) if end else ids[:start]
        is_text = tf.cast(ids != spared, tf.int32)
        before, after = tf.cumsum(is_text), tf.cumsum(is_text, reverse=True)
        return tf.boolean_mask(ids, (ids == spared) | (before <= start) | (after <= end))

    def trim(example: Example) -> Example:
        return {**example, **{side: shorten(example[side], *kept) for side, kept in cuts}}

    return dataset.map(without_autograph(trim))


@tf.function(autograph=False)  # type: ignore[untyped-decorator]
def keep_features(dataset: tf.data.Dataset, names: tuple[str, ...]) -> tf.data.Dataset:
    def select(example: Example) -> Example:
        return {name: value for name, value in example.items() if name in names}

    return dataset.map(without_autograph(select))
