"""A mixture spec as a `seqio.Mixture`."""

import copy
import functools
import inspect
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa
import seqio
import tensorflow as tf

from ..examples.features import feature_schema
from ..examples.kinds.speech import AUDIO, CLIP
from ..examples.planner import open_splits
from ..experiment.specs import Experiment, MixtureSpec
from ..mixing.failing_rows import try_rows
from ..mixing.member import open_members
from ..shares.plan import plan_mixture, tokens_of_unit
from ..shares.rates import drawable_tasks, needs_counting, task_rates
from ..system.errors import ExperimentError
from .cache import count_by_caches
from .lengths import check_lengths, side_limits
from .reading import LOCK, WHOLE, Part, Reading, mixture_dataset
from .source import gate_tasks
from .task import PromptedTask


class PromptedMixture(seqio.Mixture):  # type: ignore[misc]
    def __init__(self, spec: MixtureSpec, prefix: str, experiment: Experiment) -> None:
        self.spec = spec
        self._prefix, self._experiment = prefix, experiment
        # Rates that need a count of rows are functions, so that no dataset is touched yet.
        counted = spec.is_designed or needs_counting(spec)
        members = [
            (prefix + task.name, self._rate if counted else self._rates[task.name])
            for task in spec.tasks
        ]
        super().__init__(prefix + spec.name, members)

    @functools.cached_property
    def _rates(self) -> dict[str, float]:
        if self.spec.phases:
            raise ExperimentError(
                f"{self.name} has phases, which seqio's fixed rates cannot follow. Read it by "
                "itself, with shuffle=True, use_cached=False and num_epochs=None."
            )
        return self._rates_of(self.spec, None)

    def _rates_of(self, spec: MixtureSpec, limits: Mapping[str, int] | None) -> dict[str, float]:
        """With a budget, they are the examples that each task gives."""
        count = functools.partial(count_by_caches, self._prefix)
        if not spec.is_designed:
            return task_rates(spec, count)
        plan = plan_mixture(spec, tokens=tokens_of_unit(spec, limits), count=count)
        return {task.name: task.share * (plan.examples or 1) for task in plan.tasks}

    def _rate(self, task: seqio.Task) -> float:
        return self._rates[task.name.removeprefix(self._prefix)]

    def get_dataset(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        given = _arguments(super().get_dataset, *args, **kwargs)
        mixture, spec = copy.copy(self), self.spec.for_split(str(given["split"]))
        lengths = (given["trim_output_features"] and given["sequence_length"]) or {}
        is_stream = given["num_epochs"] is None and given["shuffle"] and not given["use_cached"]
        if is_stream := is_stream and all(map(_is_ours, self.tasks)):
            # seqio still chooses the tasks, features and rates, but makes no dataset for each.
            mixture.get_task_dataset = lambda task, names, *_, **__: (task, names)
            mixture._sample_fn = functools.partial(self._from_stream, spec, lengths, given)
        elif spec.budget and given["num_epochs"] is None:
            mixture._sample_fn = functools.partial(_to_budget, given["shard_info"] or WHOLE)
        elif given["num_epochs"] is None:
            # seqio would end an endless mixture as soon as it drew a task without examples.
            mixture._sample_fn = tf.data.Dataset.sample_from_datasets
        if spec.is_designed and (is_stream or not spec.phases):
            rates = self._rates_of(spec, side_limits(lengths))
            mixture.get_rate = lambda task: rates[task.name.removeprefix(self._prefix)]
        return seqio.Mixture.get_dataset(mixture, *args, **kwargs)

    def _from_stream(
        self,
        mixture: MixtureSpec,
        lengths: Mapping[str, int],
        given: dict[str, Any],
        chosen: list[tuple[seqio.Task, set[str]]],
        rates: list[float],
        seed: int | None,
    ) -> tf.data.Dataset:
        """One pipeline in place of one for each task."""
        split, shard = str(given["split"]), given["shard_info"] or WHOLE
        # Not only the tasks with a rate: a fault that drops every row makes a rate of 0.
        gate_tasks(self._experiment, drawable_tasks(mixture), split)
        rate_of = {task: rate for (task, _), rate in zip(chosen, rates, strict=True)}
        tasks = {task.source.task: task for task, rate in rate_of.items() if rate > 0}
        schema = _shared_schema(list(tasks.values() or rate_of), features=chosen[0][1])
        for spec in tasks:
            check_lengths(spec, lengths)
        with LOCK:
            members = open_members(open_splits(list(tasks), split))
            # Fails here with our own message, not later inside a TensorFlow error.
            try_rows(members, 1, ("inputs", "targets"))
        parts = []
        for member in members:
            task = tasks[member.task]
            parts.append(Part(task.name, member, task.source.truncated, rate_of[task]))
        reading = Reading(parts, schema, lengths, shard, endless=True)
        if mixture.budget:
            reading.end_at_budget(mixture, shard, seed or 0)
        return mixture_dataset(reading, seed)


def _to_budget(
    shard: seqio.ShardInfo, datasets: list[tf.data.Dataset], rates: list[float], seed: int | None
) -> tf.data.Dataset:
    """Each task ends with this host's part of its examples."""
    counts = (len(range(shard.index, round(rate), shard.num_shards)) for rate in rates)
    parts = [dataset.take(count) for dataset, count in zip(datasets, counts, strict=True)]
    return tf.data.Dataset.sample_from_datasets(parts, rates, seed)


def _shared_schema(tasks: list[seqio.Task], features: Collection[str]) -> pa.Schema:
    """Those of `features` that some task has, as in seqio."""
    types, having = {AUDIO: CLIP.column.type}, dict[str, list[str]]()
    for task in tasks:
        own = {column.name: column.type for column in feature_schema(task.source.task)}
        types |= own
        # Beside speech, a text task has empty audio.
        for name in {*own, *task.output_features}.intersection(features):
            having.setdefault(name, []).append(task.name)
    for name, names in having.items():
        if lacking := sorted({task.name for task in tasks}.difference(names)):
            raise TypeError(
                f"the tasks of a mixture must have the same features, but {names[0]} has {name!r} "
                f"and {lacking[0]} does not: take it out of passthrough_features"
            )
    return pa.schema({name: types[name] for name in sorted(having)})


def _is_ours(task: seqio.Task) -> bool:
    return type(task) is PromptedTask and task.is_unchanged


def _arguments(method: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments by name, bound to seqio's `method`, whose parameters vary by release."""
    given = inspect.signature(method).bind(*args, **kwargs)
    given.apply_defaults()
    return dict(given.arguments)
