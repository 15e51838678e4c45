"""Saved results, lined up by dataset: each model's score on each prompt."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import EvaluationError
from ..evaluation.results import Results, TaskResult
from ..evaluation.saved_run import RESULTS_FILE, damaged_results, read_results
from ..evaluation.saved_scores import read_scores


@dataclass(frozen=True)
class ModelScores:
    model: str
    by_task: dict[str, float]
    median: float
    iqr: float
    # The most that any of its prompts was scored on.
    examples: int


@dataclass(frozen=True)
class Spread:
    dataset: str
    split: str
    method: str
    metric: str
    shots: int
    chance: float | None
    models: list[ModelScores]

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
    # Of saved scores that are left out, or may be wrong.
    warnings: list[str]


def compare_results(paths: Sequence[Path]) -> Comparison:
    """Each path is a folder of `eval --out`, or its results file."""
    files = {(path / RESULTS_FILE if path.is_dir() else path).resolve(): None for path in paths}
    runs = {file: _read(file) for file in files}
    names = _distinct_names({file: model for file, (model, _) in runs.items()})
    spreads: dict[tuple[str, str, str, str, int], Spread] = {}
    for file, (_, results) in runs.items():
        for (key, tasks), pool in zip(results.pools.items(), results.datasets, strict=True):
            by_task = {task.name: task.metrics[pool.metric] for task in tasks}
            examples = max(task.examples for task in tasks)
            scores = ModelScores(names[file], by_task, pool.median, pool.iqr, examples)
            spreads.setdefault(key, Spread(*key, pool.chance, [])).models.append(scores)
    warnings = [warning for _, results in runs.values() for warning in results.warnings]
    return Comparison(list(names.values()), [spreads[key] for key in sorted(spreads)], warnings)


def _read(file: Path) -> tuple[str, Results]:
    if not file.is_file():
        raise EvaluationError(f"{file}: no such file. Name a folder that `eval --out` wrote.")
    saved = read_results(file)
    try:
        tasks, warnings = read_scores(file.parent, saved["tasks"])
        scored = [task for task in map(_checked, tasks) if task.metrics]
        model = str(saved["model"])
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        raise damaged_results(file) from None
    if not scored and not warnings:
        raise EvaluationError(f"{file}: no task has a score yet. Let `promptmix eval` finish.")
    return model, Results(scored, warnings=list(warnings.values()))


def _checked(task: TaskResult) -> TaskResult:
    def number(value: float) -> float:
        if not math.isfinite(value):
            raise ValueError(value)
        return value

    return replace(
        task,
        name=str(task.name),
        dataset=str(task.dataset),
        split=str(task.split),
        method=str(task.method),
        examples=int(task.examples),
        shots=int(task.shots),
        # Only the main metric is drawn.
        metrics={name: number(value) for name, value in list(task.metrics.items())[:1]},
        chance=None if task.chance is None else number(task.chance),
        standard_error=None,
        majority=None,
    )


def _distinct_names(models: dict[Path, str]) -> dict[Path, str]:
    """Runs of one model are told apart by their folders and, failing that, by number."""
    uses = Counter(models.values())
    names = {f: m if uses[m] == 1 else f"{m} ({f.parent.name})" for f, m in models.items()}
    uses = Counter(names.values())
    return {
        file: name if uses[name] == 1 else f"{name} #{number}"
        for number, (file, name) in enumerate(names.items(), 1)
    }
