"""The folder of `eval --out`: the scores, and every answer, so that a run can resume."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...outputs.folder import data_files, writing_in
from ...system import migrations
from ...system.errors import EvaluationError, option
from ...system.overwriting import OverwriteGuard
from ..results import Answer, AnswerKey, TaskResult
from ..split import EvalExample, EvalSplit
from .answers import AnswerFile, answer_line, answers_path
from .results_file import RESULTS_FILE, ResultsFile

# The setup of a folder whose answers were made elsewhere.
FROM_PREDICTIONS = {"predictions": True}
# The results file grows with the tasks, so writing it after each would take quadratic time.
_WORK_PER_WRITE = 20


class SavedRun:
    def __init__(self, folder: Path, new: ResultsFile) -> None:
        """Goes on with the folder's results file, or starts with `new` if there is none."""
        self.folder, self.warnings = folder, list[str]()
        # False in a copy that another process has, which saves only answers.
        self.saves_scores = True
        self._file, self._has_model = new, new.setup != FROM_PREDICTIONS
        self._tasks: dict[str, TaskResult] = {}
        self._is_changed, self._next_write = False, 0.0
        # Reading refuses any other file of this name.
        OverwriteGuard().check(path := folder / RESULTS_FILE, is_ours=True)
        if not path.exists():
            return
        saved = ResultsFile.read(path)
        if (saved.setup != FROM_PREDICTIONS) != self._has_model:
            other = option("predictions" if self._has_model else "model")
            raise EvaluationError(
                f"{folder} holds the results of {other}. Name another folder with {option('out')}."
            )
        setup = migrations.upgraded_setup(saved, new.setup)
        if changed := [key for key in setup | new.setup if setup.get(key) != new.setup.get(key)]:
            raise self._stale("its results", changed, migrations.setup_advice(saved, new.setup))
        self._file = replace(new, data=saved.data, scoring=saved.scoring)
        self._tasks = {task.key: task for task in saved.tasks}

    def start(self, split: EvalSplit, predictions: str | None = None) -> dict[AnswerKey, Answer]:
        """The undamaged answers that earlier runs saved. Removes the others.

        `predictions` is a digest of answers that were made elsewhere.
        """
        key, file = split.key, self._file
        path = answers_path(self.folder, split.task.name, split.split)
        guard = OverwriteGuard(data_files([split.task.dataset]))
        guard.check(path, lambda path: _holds_answers(path, started=key in file.data))
        own = {"predictions file": predictions} if predictions else {}
        cut = "end" if split.task.prompt.cuts_end else "fields"
        now = split.fingerprints() | own | {"cut": cut}
        if not path.exists() or key not in file.data:
            path.unlink(missing_ok=True)
            old, file.data[key], file.scoring[key] = file.data.get(key, now), now, split.scoring
            self._tasks.pop(key, None)
            # New answers must never lie beside a record of other data.
            self._is_changed = True
            self.write(at_once=old != now)
            return {}
        recorded = dict(file.data[key])
        is_old, old_cut = recorded.pop(migrations.RELEASE, None), recorded.pop("cut", cut)
        changed = migrations.stale_parts(
            split.task,
            split.split,
            recorded,
            lambda task: split.fingerprints(task) | own,
            keep_unlabelled=True,
        )
        # The digest of the predictions is by example, so it changes with them too.
        changed = [part for part in changed if part not in own] or changed
        answers = {} if changed else self._sound_answers(path)
        if is_old and self._has_model:
            changed += migrations.outdated_answers(split, file, answers.values())
        elif old_cut != cut and any(each.truncated for each in answers.values()):
            changed.append("cut")
        if changed:
            raise self._stale(f"the answers for {key}", changed)
        file.data[key] = now
        if key in file.scoring:  # Or else the answers lack what it needs.
            file.scoring[key] = split.scoring
        return answers

    def add(self, split: EvalSplit, answered: list[tuple[EvalExample, Answer]]) -> None:
        self.write(at_once=False)
        path = answers_path(self.folder, split.task.name, split.split)
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.writelines(answer_line(*each, split.scoring.extract) for each in answered)

    def finish(self, *results: TaskResult) -> None:
        self._tasks.update((task.key, task) for task in results)
        self._is_changed = True
        self.write(at_once=False)

    def write(self, at_once: bool = True) -> None:
        start = time.monotonic()
        if self.saves_scores and self._is_changed and (at_once or start >= self._next_write):
            replace(self._file, tasks=[*self._tasks.values()]).write(self.folder / RESULTS_FILE)
            self._is_changed = False
            self._next_write = start + _WORK_PER_WRITE * (time.monotonic() - start)

    def _sound_answers(self, path: Path) -> dict[AnswerKey, Answer]:
        found = AnswerFile(path)
        if found.damaged:
            self.warnings.append(
                f"{path}:{found.damaged[0]}: this answer is damaged. Damaged answers "
                f"({len(found.damaged):,}) are dropped, and made again where they are needed."
            )
        found.remove_broken_lines()
        return {key: saved.answer for key, saved in found.answers.items()}

    def _stale(self, what: str, changed: list[str], advice: str = "") -> EvaluationError:
        return EvaluationError(
            f"{self.folder}: {what} were made with another {' and '.join(changed)}. {advice}"
            f"Name another folder with {option('out')}, or delete them."
        )


@contextmanager
def saving_in(folder: Path, new: ResultsFile) -> Iterator[SavedRun]:
    with writing_in(folder):
        saved = SavedRun(folder, new)
        try:
            yield saved
        finally:
            saved.write()


def _holds_answers(path: Path, started: bool) -> bool:
    """Exports and datasets use the same names. A killed run may leave less than one line."""
    with path.open("rb") as file:
        first = file.readline()
    if started and not first.endswith(b"\n") and b'{"row": '.startswith(first[:8]):
        return True
    is_answer = first.startswith(b'{"row": ') and b'"unfinished": ' in first
    return is_answer or (started and bool(AnswerFile(path).answers))
