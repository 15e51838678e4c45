"""The folder of `eval --out`: every answer as it comes, so that a run can go on, and the scores."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ..errors import EvaluationError
from ..outputs.folder import update_text
from ..prompts.conversation import ANSWER_SEPARATOR
from .metrics import picked_choice
from .results import Answer, Results, TaskResult
from .saved_scores import answers_path, read_scores
from .split import EvalExample, EvalSplit

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
# Among the fingerprints of a decoder-only model's few-shot answers. Version 0.2.0 used a space.
_FEW_SHOT_FORM = {"answer_separator": ANSWER_SEPARATOR}


def read_results(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
        version = saved["format"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise EvaluationError(
            f"{path}: this is not a results file of `promptmix eval`. Name another folder."
        ) from None
    if version != FORMAT_VERSION:
        raise EvaluationError(f"{path}: a newer promptmix wrote format {version}. Upgrade.")
    return dict(saved)


def damaged_results(path: Path) -> EvaluationError:
    return EvaluationError(
        f"{path}: the results are damaged. Delete the file and run `promptmix eval` again."
    )


class SavedAnswers:
    """The files of tasks that a `SavedRun`, which may be in another process, has started."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def start(self, split: EvalSplit) -> dict[int, Answer]:
        """The answers that earlier runs saved, by row."""
        path = self._answers_path(split)
        return _read_answers(path) if path.exists() else {}

    def add(self, split: EvalSplit, examples: Sequence[EvalExample], answers: list[Answer]) -> None:
        path = self._answers_path(split)
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            for example, answer in zip(examples, answers, strict=True):
                file.write(json.dumps(_record(example, answer)) + "\n")

    def finish(self, *results: TaskResult) -> None:
        """Scores are for the `SavedRun` to save."""

    def _answers_path(self, split: EvalSplit) -> Path:
        return answers_path(self._folder, split.task.name, split.split)


class SavedRun(SavedAnswers):
    def __init__(
        self,
        folder: Path,
        model: str,
        setup: dict[str, Any],
        decoder_only: Callable[[], bool],
        prompt_format: str | None = None,
    ) -> None:
        """`setup` is all that an answer depends on, apart from its example."""
        super().__init__(folder)
        self._model, self._setup, self._prompt_format = model, setup, prompt_format
        self._decoder_only = decoder_only
        self._warnings: dict[str, str] = {}
        self._data: dict[str, dict[str, str]] = {}
        self._tasks: dict[str, TaskResult] = {}
        if (path := folder / RESULTS_FILE).exists():
            saved = read_results(path)
            try:
                self._refuse_changes(saved["setup"], setup, "its results")
                self._data = {key: dict(parts) for key, parts in saved["data"].items()}
                tasks, self._warnings = read_scores(folder, saved["tasks"], decoder_only)
                self._tasks = {f"{task.name}/{task.split}": task for task in tasks}
            except (ValueError, KeyError, TypeError, AttributeError):
                raise damaged_results(path) from None

    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def start(self, split: EvalSplit) -> dict[int, Answer]:
        key, path = _key(split), self._answers_path(split)
        fingerprints = split.fingerprints()
        self._warnings.pop(key, None)
        if split.task.prompt.shots and self._decoder_only():
            if path.exists() and self._data.get(key) == fingerprints:
                del self._data[key]
                self._warnings[key] = (
                    f"{path}: these answers are made again, because an older promptmix put them "
                    "after a space, unlike the demonstrations."
                )
            fingerprints |= _FEW_SHOT_FORM
        if not path.exists() or key not in self._data:
            _discard_answers(path)
            self._data[key] = fingerprints
            self._tasks.pop(key, None)
            self._write()
            return {}
        self._refuse_changes(self._data[key], fingerprints, f"the answers for {key}")
        return _read_answers(path)

    def finish(self, *results: TaskResult) -> None:
        self._tasks |= {f"{result.name}/{result.split}": result for result in results}
        self._write()

    def _refuse_changes(self, saved: dict[str, Any], now: dict[str, Any], what: str) -> None:
        if changed := [name for name in saved | now if saved.get(name) != now.get(name)]:
            raise EvaluationError(
                f"{self._folder}: {what} were made with another {' and '.join(changed)}. "
                "Name another folder with --out, or delete them."
            )

    def _write(self) -> None:
        results = Results(list(self._tasks.values()))
        content = {
            "format": FORMAT_VERSION,
            "model": self._model,
            **({"prompt_format": self._prompt_format} if self._prompt_format else {}),
            "setup": self._setup,
            "data": self._data,
            "tasks": results.tasks,
            "datasets": results.datasets,
        }
        update_text(self._folder / RESULTS_FILE, json.dumps(content, indent=1, default=asdict))


def _key(split: EvalSplit) -> str:
    return f"{split.task.name}/{split.split}"


def _record(example: EvalExample, answer: Answer) -> dict[str, Any]:
    truth = example.truth
    record = {name: value for name, value in vars(answer).items() if value is not None}
    if answer.scores is not None:
        picked = picked_choice(answer.scores, truth.gold)
        record |= {"picked": picked, "gold": sorted(truth.gold), "choices": truth.choices}
    return record | {"references": truth.references, "inputs": example.inputs}


def _discard_answers(path: Path) -> None:
    """An export and a dataset have files of the same name, which are not ours to delete."""
    if not path.exists():
        return
    with path.open("rb") as file:
        first = file.readline()
    if first and not (first.startswith(b'{"row": ') and b'"unfinished": ' in first):
        raise EvaluationError(
            f"{path} is not a file of saved answers, and would be replaced. "
            "Name another folder with --out."
        )
    path.unlink()


def _read_answers(path: Path) -> dict[int, Answer]:
    """Cuts off the half line that a killed run may have left, and whatever follows it."""
    names = {item.name for item in fields(Answer)}
    answers, whole = {}, 0
    with path.open("rb") as file:
        for line in file:
            try:
                record = json.loads(line if line.endswith(b"\n") else b"")
                answer = Answer(**{name: record[name] for name in names & record.keys()})
            except (ValueError, TypeError, AttributeError):
                break
            answers[answer.row] = answer
            whole += len(line)
    os.truncate(path, whole)
    return answers
