"""A folder of `eval --out`, opened for reading."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...errors import EvaluationError
from ..answer_files import SavedAnswer, read_lines
from ..results import Results, TaskResult
from ..saved_run import RESULTS_FILE, Scoring, damaged_results, read_results, read_scoring
from ..saved_scores import answers_path, read_scores

RUN_AGAIN = "Run `promptmix eval` on that task again, with the same --out."


@dataclass(frozen=True)
class Run:
    folder: Path
    model: str
    setup: dict[str, Any]
    # Only tasks that have a score.
    results: Results
    # These two are by "task/split".
    fingerprints: dict[str, dict[str, str]]
    scoring: dict[str, Scoring]

    def answers(self, task: TaskResult) -> dict[int, SavedAnswer]:
        """The saved answers by row. Raises if the file is damaged or has lost lines."""
        path = answers_path(self.folder, task.name, task.split)
        if not path.is_file():
            raise EvaluationError(f"{path}: the saved answers are missing. {RUN_AGAIN}")
        answers = {}
        for number, (line, saved) in enumerate(read_lines(path), 1):
            if saved:
                answers[saved.answer.row] = saved
            elif line.endswith(b"\n"):
                raise EvaluationError(f"{path}:{number}: this answer is damaged. {RUN_AGAIN}")
        if len(answers) < task.examples:
            raise EvaluationError(
                f"{path} is damaged: it has {len(answers):,} of the {task.examples:,} answers "
                f"that were scored. {RUN_AGAIN}"
            )
        return answers


def results_file(path: Path) -> Path:
    """`path` is a folder of `eval --out`, or its results file."""
    return path if path.is_file() or path.name == RESULTS_FILE else path / RESULTS_FILE


def read_run(path: Path) -> Run:
    if not (file := results_file(path)).is_file():
        raise EvaluationError(f"{file}: no such file. Name a folder that `eval --out` wrote.")
    saved = read_results(file)
    try:
        tasks, warnings = read_scores(file.parent, saved["tasks"])
        scored = [task for task in map(_checked, tasks) if task.metrics]
        run = Run(
            file.parent,
            str(saved["model"]),
            dict(saved["setup"]),
            Results(scored, warnings=list(warnings.values())),
            {key: dict(parts) for key, parts in saved["data"].items()},
            read_scoring(saved),
        )
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        raise damaged_results(file) from None
    if not scored and not warnings:
        raise EvaluationError(f"{file}: no task has a score yet. Let `promptmix eval` finish.")
    return run


def _checked(task: TaskResult) -> TaskResult:
    def number(value: float) -> float:
        if not math.isfinite(value):
            raise ValueError(value)
        return value

    def optional(value: float | None) -> float | None:
        return None if value is None else number(value)

    return replace(
        task,
        name=str(task.name),
        dataset=str(task.dataset),
        split=str(task.split),
        method=str(task.method),
        examples=int(task.examples),
        shots=int(task.shots),
        metrics={name: number(value) for name, value in task.metrics.items()},
        chance=optional(task.chance),
        standard_error=optional(task.standard_error),
        majority=optional(task.majority),
    )
