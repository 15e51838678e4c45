"""A task spec as a `seqio.Task`."""

import functools
from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from ..experiment.specs import TaskSpec
from ..vocabulary import VocabularySpec
from .metrics import metric_fns, postprocess_fn
from .source import PromptedSource
from .staleness import check_cache
from .tensors import without_autograph
from .vocabulary import seqio_vocabulary


class PromptedTask(seqio.Task):  # type: ignore[misc]
    def get_dataset(
        self,
        sequence_length: Mapping[str, int] | None = None,
        split: str = "train",
        use_cached: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> tf.data.Dataset:
        if use_cached and self.cache_dir:
            check_cache(self.source.task, self.name, self.cache_dir, str(split))
        return super().get_dataset(sequence_length, split, use_cached, *args, **kwargs)


def make_task(task: TaskSpec, name: str) -> seqio.Task:
    return PromptedTask(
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
