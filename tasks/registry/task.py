"""A task spec as a `seqio.Task`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from ..experiment.specs import TaskSpec
from ..store.features import AUDIO
from ..vocabulary import VocabularySpec
from .cache_records import stand_in_record
from .metrics import metric_fns, postprocess_fn
from .source import PromptedSource
from .staleness import check_cache
from .trimming import trim_keeping_eos
from .vocabulary import seqio_vocabulary

_REPLAYED_ROWS = 256


class PromptedTask(seqio.Task):  # type: ignore[misc]
    @property
    def splits(self) -> Sequence[str]:
        record = stand_in_record(self.source.task.dataset.source, self.cache_dir)
        return record.source_splits if record else self.source.splits

    def get_dataset(
        self,
        sequence_length: Mapping[str, int] | None = None,
        split: str = "train",
        use_cached: bool = False,
        shuffle: bool = True,
        shuffle_buffer_size: int | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> tf.data.Dataset:
        if use_cached and self.cache_dir:
            check_cache(self.source.task, self.name, self.cache_dir, str(split))
        if shuffle and not use_cached and not shuffle_buffer_size:
            # The source shuffles each epoch whole, and filling a large buffer for every task of a
            # mixture delays its first example. A tiny task is cheaper to replay from memory.
            rows = self.num_input_examples(str(split))
            shuffle_buffer_size = max(rows, 1) if rows <= _REPLAYED_ROWS else 1
            kwargs["try_in_mem_cache"] = rows <= _REPLAYED_ROWS
        if self.source.task.is_speech:
            # seqio would keep up to 10,000 examples in memory, which as clips are gigabytes.
            kwargs["try_in_mem_cache"] = False
        # The task's own steps do all the trimming.
        if not kwargs.pop("trim_output_features", True):
            sequence_length = None
        kwargs["trim_output_features"] = False
        return super().get_dataset(
            sequence_length, split, use_cached, shuffle, shuffle_buffer_size, *args, **kwargs
        )


def make_task(task: TaskSpec, name: str, with_audio: bool = False) -> seqio.Task:
    """`with_audio` gives a text task an empty audio feature, so that it mixes with speech."""
    features = output_features(task.vocabulary)
    steps: list[Callable[..., tf.data.Dataset]] = [trim_keeping_eos]
    if with_audio or task.is_speech:
        from .speech import AUDIO_FEATURE, add_empty_audio, trim_keeping_placeholders

        features = {**features, AUDIO: AUDIO_FEATURE}
        steps.insert(0, trim_keeping_placeholders if task.is_speech else add_empty_audio)
    return PromptedTask(
        name,
        source=PromptedSource(task),
        output_features=features,
        preprocessors=[seqio.CacheDatasetPlaceholder(required=False), *steps],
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
