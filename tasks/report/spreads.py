"""Saved results, lined up by dataset: each model's score on each prompt."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..evaluation.comparison.intervals import count_units, resample
from ..evaluation.comparison.pairing import Pairing
from ..evaluation.comparison.runs import Run, results_file
from ..evaluation.results import DatasetResult, TaskResult, median_of_known
from ..system.errors import PromptmixError

_ACCURACIES = ("accuracy", "sequence_accuracy")


@dataclass(frozen=True)
class ModelScores:
    model: str
    by_task: dict[str, float]
    median: float
    iqr: float
    # The largest number of examples among its prompts.
    examples: int
    # The standard error of one prompt's score.
    standard_error: float | None


@dataclass(frozen=True)
class Spread:
    dataset: str
    split: str
    method: str
    metric: str
    shots: int
    chance: float | None
    # The majority baseline is measured by `metric`, whereas `chance` is always an accuracy.
    majority: float | None
    models: list[ModelScores]

    @property
    def is_accuracy(self) -> bool:
        return self.metric in _ACCURACIES

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.shots}-shot" if self.shots else self.dataset

    @property
    def tasks(self) -> list[str]:
        return sorted({task for model in self.models for task in model.by_task})

    @property
    def uneven(self) -> bool:
        """Whether the models were scored on different prompts or numbers of examples."""
        return len({(frozenset(model.by_task), model.examples) for model in self.models}) > 1


@dataclass(frozen=True)
class Comparison:
    models: list[str]
    spreads: list[Spread]
    # About saved scores that are left out, or may be wrong.
    warnings: list[str]


def compare_results(paths: Sequence[Path]) -> Comparison:
    """Each path is a folder of `eval --out`, or its results file."""
    runs = {results_file(path).resolve(): Run(path) for path in paths}
    names = _distinct_names({file: run.file.model for file, run in runs.items()})
    warnings = [warning for run in runs.values() for warning in run.results.warnings]
    spreads: dict[tuple[str, str, str, str, int], Spread] = {}
    for file, run in runs.items():
        for (key, tasks), pool in zip(run.results.pools.items(), run.results.datasets, strict=True):
            pool = _completed(pool, run, tasks, warnings)
            by_task = {task.name: task.metrics[pool.metric] for task in tasks}
            examples = max(task.examples for task in tasks)
            numbers = pool.median, pool.iqr, examples, pool.standard_error
            spread = spreads.setdefault(key, Spread(*key, pool.chance, pool.majority, []))
            spread.models.append(ModelScores(names[file], by_task, *numbers))
            if spread.majority is None:
                spreads[key] = replace(spread, majority=pool.majority)
    return Comparison(list(names.values()), [spreads[key] for key in sorted(spreads)], warnings)


def _completed(
    pool: DatasetResult, run: Run, tasks: Sequence[TaskResult], warnings: list[str]
) -> DatasetResult:
    """Adds what `eval` does not save for metrics such as F1: a standard error and a baseline."""
    if pool.metric in _ACCURACIES or (pool.standard_error is not None and pool.majority is None):
        return pool
    try:
        pairing = Pairing(tasks[0].pool(pool.metric), [run], ({run: task} for task in tasks))
        prompts = [prompt for prompt in pairing.prompts if count_units([prompt]) > 1]
    except PromptmixError as error:
        warnings.append(f"The chart of {pool.dataset} lacks its error bar or its baseline. {error}")
        prompts = []
    if pool.standard_error is None and prompts:
        resampled = resample([[prompt] for prompt in prompts], pool.dataset)
        errors = [float(each.shifts.std()) for each in resampled]
        pool = replace(pool, standard_error=statistics.median(errors))
    return replace(pool, majority=median_of_known(prompt.majority for prompt in prompts))


def _distinct_names(models: dict[Path, str]) -> dict[Path, str]:
    """Runs of one model are told apart by their folders and, failing that, by number."""
    uses = Counter(models.values())
    names = {f: m if uses[m] == 1 else f"{m} ({f.parent.name})" for f, m in models.items()}
    uses = Counter(names.values())
    return {
        file: name if uses[name] == 1 else f"{name} #{number}"
        for number, (file, name) in enumerate(names.items(), 1)
    }
