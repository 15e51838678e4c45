"""A folder of `eval --out`, opened for reading."""

from dataclasses import dataclass
from pathlib import Path

from ... import migrations
from ...errors import EvaluationError
from ..results import Results, TaskResult
from ..saved.answers import AnswerFile, SavedAnswer, answers_path
from ..saved.results_file import RESULTS_FILE, ResultsFile

RUN_AGAIN = "Run `promptmix eval` on that task again, into the same folder."


@dataclass(frozen=True)
class Run:
    folder: Path
    file: ResultsFile
    # Only tasks that have a score.
    results: Results

    @property
    def model(self) -> str:
        return self.file.model

    def answers(self, task: TaskResult) -> dict[int, SavedAnswer]:
        """The saved answers by row. Raises if the file is damaged or has lost lines."""
        path = answers_path(self.folder, task.name, task.split)
        if not path.is_file():
            raise EvaluationError(f"{path}: the saved answers are missing. {RUN_AGAIN}")
        found = AnswerFile.read(path)
        if problem := found.problem(task.examples):
            raise EvaluationError(f"{path} is damaged ({problem}). {RUN_AGAIN}")
        return found.answers


def results_file(path: Path) -> Path:
    """`path` is a folder of `eval --out`, or its results file."""
    return path if path.is_file() or path.name == RESULTS_FILE else path / RESULTS_FILE


def read_run(path: Path) -> Run:
    if not (file := results_file(path)).is_file():
        raise EvaluationError(f"{file}: no such file. Name a folder that `eval` saved.")
    saved = ResultsFile.read(file)
    if not (scored := [task for task in saved.tasks if task.metrics]):
        raise EvaluationError(f"{file}: no task has a score yet. Let `promptmix eval` finish.")
    warnings = list(migrations.doubtful_scores(saved, file.parent))
    return Run(file.parent, saved, Results(scored, warnings=warnings))
