"""A task's examples as a seqio data source."""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from ..checks.gate import pass_gate
from ..examples.fingerprints import data_fingerprint
from ..examples.planner import open_splits
from ..experiment.specs import Experiment, TaskSpec
from ..mixing.member import Member, open_members
from .reading import LOCK, WHOLE, Part, task_dataset

_ROWS_PER_SHARD = 2_000
_MAX_SHARDS = 256


class PromptedSource(seqio.DataSource):  # type: ignore[misc]
    """Gives examples that are already rendered and tokenised. Touches no data until it is read."""

    def __init__(self, task: TaskSpec, experiment: Experiment) -> None:
        super().__init__(splits=(), performs_internal_shuffling=True)
        self.task, self.experiment = task, experiment
        # How many of the examples read so far had their `inputs` or `targets` shortened.
        self.truncated = Counter[str]()

    def __repr__(self) -> str:
        return f"PromptedSource({self.task.name})"

    @property
    def splits(self) -> Sequence[str]:
        return self.task.dataset.source.splits()

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def num_input_examples(self, split: str) -> int:
        return self.task.dataset.source.size(split)

    def list_shards(self, split: str) -> Sequence[str]:
        wanted = math.ceil(self.num_input_examples(split) / _ROWS_PER_SHARD)
        count = min(max(1, wanted), _MAX_SHARDS)
        return [f"{split}-{index:05d}-of-{count:05d}" for index in range(count)]

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        *,
        sequence_length: Mapping[str, int] | None = None,
        **unused: Any,
    ) -> tf.data.Dataset:
        task, split = self.task, str(split)
        content = data_fingerprint(task, split, task.dataset.source.open(split))
        with LOCK:
            gate_tasks(self.experiment, [task], split)
            part = Part(task.name, _open_member(task, split, content), self.truncated)
        return task_dataset(part, sequence_length, shard_info or WHOLE, shuffle, seed)


def gate_tasks(experiment: Experiment, tasks: Sequence[TaskSpec], split: str) -> None:
    """Passes the gate, and opens no dataset that is exempt from it."""
    gated = [task for task in tasks if task.dataset.gated or task.dataset.evaluation]
    pass_gate(experiment, [lazy for _, lazy in open_splits(gated, split).splits])


@functools.lru_cache(maxsize=2048)
def _open_member(task: TaskSpec, split: str, content: str) -> Member:
    """Cached, so that each shard need not compile the template and index the rows again."""
    return open_members(open_splits([task], split))[0]
