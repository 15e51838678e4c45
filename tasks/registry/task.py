"""A task spec as a `seqio.Task`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from ..examples.kinds.speech import AUDIO
from ..experiment.specs import Experiment, TaskSpec
from ..vocabulary import ModelSpec, VocabularySpec
from .cache import check_cache, stand_in_record
from .cached_examples import cached_examples
from .lengths import fit_ids
from .metrics import metric_fns, postprocess_fn
from .reading import WHOLE, warn_of_no_example
from .source import PromptedSource, gate_tasks
from .speech import AUDIO_FEATURE, add_empty_audio
from .vocabulary import ModelVocabulary, SpecVocabulary

# seqio's shuffle buffer of 1,000 would be 2 GB of 30 s clips for each task.
_SHUFFLED_CLIPS = 100


class PromptedTask(seqio.Task):  # type: ignore[misc]
    def __init__(self, name: str, **arguments: Any) -> None:
        super().__init__(name, **arguments)
        self._as_made = self._parts()

    def _parts(self) -> tuple[object, ...]:
        return self.source, *self.preprocessors, *self.output_features.items()

    @property
    def is_unchanged(self) -> bool:
        """Whether it still gives its spec's examples. Users do patch registered tasks in place."""
        return self._parts() == self._as_made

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
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = 1,
        trim_output_features: bool = True,
        try_in_mem_cache: bool = True,
    ) -> tf.data.Dataset:
        """As seqio's, without the steps that cost a thread or megabytes for each task."""
        split, shard = str(split), shard_info or WHOLE
        lengths = sequence_length if trim_output_features else None
        if use_cached:
            self.assert_cached()
            task, experiment = self.source.task, self.source.experiment
            sizes = check_cache(task, self.name, self.cache_dir, split, experiment)
            # An older cache may hold wrong examples, but may lack its rows.
            if task.dataset.source.is_on_this_machine(split):
                gate_tasks(experiment, [task], split)
            total = self.get_cached_stats(split)["examples"]
            size = len(range(shard.index, total, shard.num_shards))
            if not size:
                warn_of_no_example(self.name, split, shard)
            dataset = cached_examples(self.cache_dir, split, sizes, shuffle, seed, shard)
            usual = _SHUFFLED_CLIPS if task.is_speech else self.shuffle_buffer_size
            shuffle_buffer_size = shuffle_buffer_size or usual
            # A split this small fits in the shuffle buffer anyway. Without caching, filling the
            # buffer would open its file many times.
            if try_in_mem_cache and shuffle and num_epochs != 1 and size < shuffle_buffer_size:
                dataset = dataset.cache()
        else:
            # The source shuffles each epoch whole, and so needs no buffer.
            dataset = self.source.get_dataset(split, shuffle, seed, shard, sequence_length=lengths)
        if num_epochs != 1:
            dataset = dataset.repeat(num_epochs)
        dataset = self.preprocess_postcache(dataset, lengths, seed)
        if shuffle and shuffle_buffer_size:
            dataset = dataset.shuffle(shuffle_buffer_size, seed)
        return dataset


def make_task(task: TaskSpec, name: str, experiment: Experiment, with_audio: bool) -> seqio.Task:
    """`with_audio` is for an experiment with speech. A text task's audio is then empty."""
    features = _output_features(task.tokens)
    steps: list[Callable[..., tf.data.Dataset]] = [
        functools.partial(fit_ids, task=task, own=features)
    ]
    if with_audio:
        features = {**features, AUDIO: AUDIO_FEATURE}
        if not task.is_speech:
            steps.insert(0, add_empty_audio)
    return PromptedTask(
        name,
        source=PromptedSource(task, experiment),
        output_features=features,
        preprocessors=[seqio.CacheDatasetPlaceholder(required=False), *steps],
        postprocess_fn=postprocess_fn(task),
        metric_fns=metric_fns(task),
    )


@functools.cache
def _output_features(spec: VocabularySpec | ModelSpec) -> Mapping[str, seqio.Feature]:
    if isinstance(spec, ModelSpec):
        # Targets have their end token, which need not be EOS, so no step may append one.
        feature = seqio.Feature(ModelVocabulary(spec), add_eos=False, dtype=tf.int32)
        return {"inputs": feature, "targets": feature}
    vocabulary = SpecVocabulary(spec)
    return {
        "inputs": seqio.Feature(vocabulary, add_eos=False, dtype=tf.int32),
        "targets": seqio.Feature(vocabulary, add_eos=True, dtype=tf.int32),
    }
