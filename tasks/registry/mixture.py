"""A mixture spec as a `seqio.Mixture`."""

import copy
import functools
import inspect
from typing import Any

import seqio
import tensorflow as tf

from ..checks.gate import pass_gate
from ..examples.planner import open_splits
from ..experiment.rates import drawable_tasks, needs_counting, task_rates
from ..experiment.specs import Experiment, MixtureSpec
from .cache_records import count_by_caches
from .endless import endless_dataset
from .source import WHOLE
from .task import PromptedTask
from .trimming import keep_features


class PromptedMixture(seqio.Mixture):  # type: ignore[misc]
    def __init__(self, spec: MixtureSpec, prefix: str, experiment: Experiment) -> None:
        self.spec = spec
        self._prefix, self._experiment = prefix, experiment
        # Rates that need a count of rows are functions, so that no dataset is touched yet.
        counted = needs_counting(spec)
        members = [
            (prefix + task.name, self._rate if counted else self._rates[task.name])
            for task in spec.tasks
        ]
        super().__init__(prefix + spec.name, members)

    @functools.cached_property
    def _rates(self) -> dict[str, float]:
        return task_rates(self.spec, functools.partial(count_by_caches, self._prefix))

    def _rate(self, task: seqio.Task) -> float:
        return self._rates[task.name.removeprefix(self._prefix)]

    def get_dataset(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        given = _arguments(super().get_dataset, *args, **kwargs)
        mixture = copy.copy(self)
        if given["num_epochs"] is None:
            if given["shuffle"] and not given["use_cached"] and all(map(_is_ours, self.tasks)):
                # seqio still chooses the tasks, features and rates, but makes no dataset for each.
                mixture.get_task_dataset = lambda task, names, *_, **__: (task, names)  # type: ignore[method-assign]
                mixture._sample_fn = functools.partial(self._from_stream, given)
            else:
                # seqio would end an endless mixture as soon as it drew a task without examples.
                mixture._sample_fn = tf.data.Dataset.sample_from_datasets
        return seqio.Mixture.get_dataset(mixture, *args, **kwargs)

    def _from_stream(
        self,
        given: dict[str, Any],
        chosen: list[tuple[seqio.Task, set[str]]],
        rates: list[float],
        seed: int | None,
    ) -> tf.data.Dataset:
        # Not only the tasks with a rate: a fault that drops every row makes a rate of 0.
        gated = [task for task in drawable_tasks(self.spec) if task.dataset.gated]
        opened = open_splits(gated, str(given["split"]))
        pass_gate(self._experiment, [each.lazy for each in opened.splits])
        return endless_dataset(
            {task: rate for (task, _), rate in zip(chosen, rates, strict=True)},
            features=chosen[0][1],
            lengths=(given["trim_output_features"] and given["sequence_length"]) or {},
            split=str(given["split"]),
            shard=given["shard_info"] or WHOLE,
            seed=seed,
        )

    def get_task_dataset(self, *args: Any, **kwargs: Any) -> tf.data.Dataset:
        given = _arguments(super().get_task_dataset, *args, **kwargs)
        task, names = given.pop("task"), given.pop("output_feature_keys")
        return keep_features(task.get_dataset(**given), tuple(sorted(names)))


def _is_ours(task: seqio.Task) -> bool:
    return type(task) is PromptedTask and task.is_unchanged


def _arguments(method: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments by name, bound to seqio's `method`, whose parameters vary by release."""
    given = inspect.signature(method).bind(*args, **kwargs)
    given.apply_defaults()
    return dict(given.arguments)
