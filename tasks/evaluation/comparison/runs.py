"""Folders of scores, opened for reading, and the arms that they form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from ...system import migrations
from ...system.errors import EvaluationError, counted
from ..results import AnswerKey, Results, TaskResult
from ..saved.answers import AnswerFile, SavedAnswer, answers_path
from ..saved.results_file import RESULTS_FILE, ResultsFile
from .harness import HarnessResults, harness_files


class Run:
    def __init__(self, path: Path) -> None:
        """`path` is the folder, or its results file. lm-evaluation-harness may have written it."""
        file, self._harness = results_file(path), None
        if file.name != RESULTS_FILE and harness_files(file):
            self._harness = HarnessResults(harness_files(path))
        elif not file.is_file():
            raise EvaluationError(
                f"{file}: no such file. Name a folder that `eval` or lm-evaluation-harness saved."
            )
        self.folder = file.parent
        self.file = self._harness.file if self._harness else ResultsFile.read(file)
        warnings = self._harness.warnings if self._harness else []
        if not (scored := [task for task in self.file.tasks if task.metrics]):
            waiting = f"{file}: no task has a score yet. Let `promptmix eval` finish."
            raise EvaluationError("\n".join(warnings) or waiting)
        warnings += list(migrations.doubtful_scores(self.file, self.folder))
        self.results = Results(scored, warnings=warnings)

    def answers(self, task: TaskResult) -> dict[AnswerKey, SavedAnswer]:
        """Raises if the file is damaged or has lost lines."""
        if self._harness:
            return self._harness.answers[task.name]
        found = AnswerFile(answers_path(self.folder, task.name, task.split))
        if (verdict := found.verdict(task)).is_bad:
            raise EvaluationError(
                f"{verdict}. Run `promptmix eval` on that task again, into the same folder."
            )
        return found.answers


@dataclass(frozen=True)
class Arm:
    """One way to train or run a model. Its runs differ only in their seed."""

    name: str
    runs: list[Run]

    def __str__(self) -> str:
        return f"{self.name} ({counted(len(self.runs), 'run')})"


def results_file(path: Path) -> Path:
    own = path if path.is_file() or path.name == RESULTS_FILE else path / RESULTS_FILE
    return own if own.exists() else max(harness_files(path), default=own)


def read_arms(folders: dict[str, list[Path]]) -> list[Arm]:
    """`folders` maps each arm's name to the folders of its runs."""
    owners: dict[Path, str] = {}
    for name, paths in folders.items():
        for path in paths:
            if (file := results_file(path).resolve()) in owners:
                other = owners[file]
                where = f"in the arm {name!r}" if other == name else f"in {other!r} and {name!r}"
                raise EvaluationError(
                    f"{path} is given twice, {where}. Name each run once, since each counts as "
                    "a seed of its own."
                )
            owners[file] = name
    return [Arm(name, list(map(Run, paths))) for name, paths in folders.items()]


def cautions(arms: Sequence[Arm]) -> Iterator[str]:
    """Warnings for arms whose runs do not measure seed noise properly."""
    if single := [repr(arm.name) for arm in arms if len(arm.runs) == 1]:
        yield (
            f"Seed noise is not covered for {' and '.join(single)}: with one run, an interval "
            "covers only the choice of examples. Give each arm three runs or more."
        )
    for arm in arms:
        for one, other in combinations(arm.runs, 2):
            pair = f"{one.folder} and {other.folder}, in the arm {arm.name!r},"
            first, second = one.file.setup, other.file.setup
            shared = (first.keys() & second.keys()) - {"model", "served name", "seed"}
            if changed := sorted(key for key in shared if first[key] != second[key]):
                yield f"{pair} differ in {' and '.join(changed)}, which counts as seed noise."
            elif (first, one.file.data) == (second, other.file.data):
                yield f"{pair} hold the same answers, so the seed noise is understated."
