"""Which tasks are scored, and on which rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..checks.gate import pass_gate
from ..examples.planner import open_splits
from ..experiment.specs import Experiment, TaskSpec
from ..system.errors import EvaluationError, option
from .metrics import metric_names
from .results import Results
from .split import EvalSplit


@dataclass(frozen=True)
class TaskSelection:
    experiment: Experiment
    tasks: Sequence[TaskSpec]
    # None: each dataset's evaluation split.
    split: str | None
    limit: int | None
    # The label of each dataset that is trained on, to what trains on it.
    trained: Mapping[str, str]
    samples: int = 1
    orders: int = 1

    def open(self, results: Results) -> list[EvalSplit]:
        """Opens each task's split before any long work. Failures are recorded in `results`."""
        tasks = list(map(_as_scored, self.tasks))
        opened = open_splits(tasks, self._split_of, keep_unlabelled=True)
        results.failures.update((each.task.name, each.message) for each in opened.failures)
        pass_gate(self.experiment, [lazy for _, lazy in opened.splits], text_only=True)
        sizes = self.limit, self.samples, self.orders
        return [EvalSplit(task, lazy, *sizes) for task, lazy in opened.splits]

    def _split_of(self, task: TaskSpec) -> str:
        metric_names(task)  # Refuses an unknown one.
        dataset = task.dataset
        split = self.split or dataset.source.eval_split()
        if split == "train" and not self.split and dataset.label in self.trained:
            raise EvaluationError(
                f"{dataset.place}: {dataset.label} would be scored on the rows that "
                f"{self.trained[dataset.label]} trains on. Give it a validation split, or ask "
                f"`promptmix eval` for those rows with {option('split', 'train')}."
            )
        return split


def _as_scored(task: TaskSpec) -> TaskSpec:
    """T0's cut at the end would take the place where a decoder-only model starts its answer."""
    if task.model.prompt_format in ("completion", "chat"):
        return replace(task, prompt=replace(task.prompt, cuts_end=False))
    return task


def trained_datasets(experiment: Experiment) -> dict[str, str]:
    # A mixture of mixtures has no task that its parts lack.
    mixtures = [m for m in experiment.mixtures.values() if not (m.for_evaluation or m.parts)]
    return {
        task.dataset.label: f"the mixture {mixture.name!r}"
        for mixture in reversed(mixtures)
        for task in mixture.tasks
    }
