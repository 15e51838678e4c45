"""A task spec as a `seqio.Task`."""

import functools
from collections.abc import Mapping

import seqio
import tensorflow as tf

from ..experiment.specs import TaskSpec
from ..vocabulary import VocabularySpec
from .metrics import metric_fns, postprocess_fn
from .source import PromptedSource
from .tensors import without_autograph
from .vocabulary import seqio_vocabulary


def make_task(task: TaskSpec, name: str) -> seqio.Task:
    return seqio.Task(
        name,
        source=PromptedSource(task),
        output_features=output_features(task.vocabulary),
        preprocessors=[seqio.CacheDatasetPlaceholder(required=False), trim_keeping_eos],
        postprocess_fn=postprocess_fn(task),
        metric_fns=metric_fns(task),
    )


@functools.cache
def output_features(spec: VocabularySpec) -> Mapping[str, seqio.Feature]:
    vocabulary = seqio_vocabulary(spec)
    return {
        "inputs": seqio.Feature(vocabulary, add_eos=False, dtype=tf.int32),
        "targets": seqio.Feature(vocabulary, add_eos=True, dtype=tf.int32),
    }


def trim_keeping_eos(
    dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None
) -> tf.data.Dataset:
    """Shortens targets ahead of seqio, whose own trimming would cut their EOS off."""
    length = (sequence_length or {}).get("targets")
    if not length:
        return dataset

    def trim(example: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        targets = example["targets"]
        return {**example, "targets": tf.concat([targets[:-1][: length - 1], targets[-1:]], 0)}

    return dataset.map(without_autograph(trim))
