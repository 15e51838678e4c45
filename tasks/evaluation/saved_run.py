"""The folder of `eval --out`: the scores, and every answer, so that a run can resume."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..checksums import State, checksum
from ..errors import EvaluationError
from ..experiment.specs import TaskSpec
from ..files import atomic_path
from ..outputs.folder import data_files, update_text
from ..overwriting import OverwriteGuard
from ..prompts.conversation import ANSWER_SEPARATOR
from .answer_files import SavedAnswer, answer_line, read_lines
from .metrics import metric_names
from .results import Answer, Results, TaskResult
from .saved_scores import answers_path, read_scores
from .split import EvalExample, EvalSplit

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
# Added to the fingerprints of a decoder-only model's few-shot answers, since 0.2.0 used a space.
_FEW_SHOT_FORM = {"answer_separator": ANSWER_SEPARATOR}
# The setup of a folder whose answers were made elsewhere.
FROM_PREDICTIONS = {"predictions": True}
# The results file ends with the checksum of all bytes before this.
_ENDING = re.compile(rb',\n "checksum": "([0-9a-f]{16})"\n}\s*\Z')


@dataclass(frozen=True)
class Scoring:
    """What is needed, besides the answers, to score a task again without its experiment."""

    metrics: list[str]
    # The choices, if the template fixes them.
    classes: list[str]
    has_choices: bool
    has_groups: bool

    @classmethod
    def of(cls, task: TaskSpec) -> "Scoring":
        prompt = task.prompt
        return cls(
            list(metric_names(task)),
            list(prompt.fixed_choices or ()),
            bool(prompt.template.answer_choices),
            bool(prompt.answers.group),
        )

    def lacks(self, saved: SavedAnswer) -> bool:
        """Whether an older version saved the answer without the task's groups or choices."""
        return saved.is_old and (self.has_groups or (self.has_choices and not saved.truth.choices))


def read_scoring(saved: dict[str, Any]) -> dict[str, Scoring]:
    return {key: Scoring(**entry) for key, entry in saved.get("scoring", {}).items()}


def task_key(task: TaskResult) -> str:
    return f"{task.name}/{task.split}"


def results_state(content: bytes) -> State:
    """The file has no checksum if 0.2.0 wrote it, or if another tool reformatted it."""
    if not (found := _ENDING.search(content)):
        return "unverified"
    return "ok" if found[1].decode() == checksum(content[: found.start()]) else "damaged"


def read_results(path: Path) -> dict[str, Any]:
    if results_state(content := path.read_bytes()) == "damaged":
        raise damaged_results(path)
    try:
        saved = json.loads(content)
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
        lines = read_lines(path) if path.exists() else ()
        return {saved.answer.row: saved.answer for _, saved in lines if saved}

    def add(self, split: EvalSplit, examples: Sequence[EvalExample], answers: list[Answer]) -> None:
        path = self._answers_path(split)
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            for example, answer in zip(examples, answers, strict=True):
                file.write(answer_line(example, answer))

    def finish(self, *results: TaskResult) -> None:
        """Does nothing: only the `SavedRun` saves scores."""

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
        self._scoring: dict[str, Scoring] = {}
        self._tasks: dict[str, TaskResult] = {}
        # `read_results` refuses any other file of this name.
        OverwriteGuard().check(path := folder / RESULTS_FILE, is_ours=True)
        if path.exists():
            saved = read_results(path)
            try:
                if (saved["setup"] == FROM_PREDICTIONS) != (setup == FROM_PREDICTIONS):
                    flag = "--model" if setup == FROM_PREDICTIONS else "--predictions"
                    raise EvaluationError(
                        f"{folder} holds the results of {flag}. Name another folder with --out."
                    )
                self._refuse_changes(saved["setup"], setup, "its results")
                self._data = {key: dict(parts) for key, parts in saved["data"].items()}
                self._scoring = read_scoring(saved)
                tasks, self._warnings = read_scores(folder, saved["tasks"], decoder_only)
                self._tasks = {task_key(task): task for task in tasks}
            except (ValueError, KeyError, TypeError, AttributeError):
                raise damaged_results(path) from None

    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def start(self, split: EvalSplit, predictions: str | None = None) -> dict[int, Answer]:
        """`predictions` is a digest of answers that were made elsewhere."""
        key, path = _key(split), self._answers_path(split)
        guard = OverwriteGuard(data_files([split.task.dataset]))
        guard.check(path, lambda path: _holds_answers(path, started=key in self._data))
        fingerprints = split.fingerprints() | (
            {"predictions file": predictions} if predictions else {}
        )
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
            path.unlink(missing_ok=True)
            self._data[key] = fingerprints
            self._scoring[key] = Scoring.of(split.task)
            self._tasks.pop(key, None)
            self._write()
            return {}
        self._refuse_changes(self._data[key], fingerprints, f"the answers for {key}")
        self._scoring[key] = Scoring.of(split.task)
        return self._repair(split)

    def finish(self, *results: TaskResult) -> None:
        self._tasks |= {task_key(result): result for result in results}
        self._write()

    def _repair(self, split: EvalSplit) -> dict[int, Answer]:
        """The undamaged answers. Removes the others from the file, and adds what 0.2.0 left out."""
        key, path = _key(split), self._answers_path(split)
        answers, lacking, broken = {}, set(), []
        for number, (line, saved) in enumerate(read_lines(path), 1):
            if not saved:
                broken.append((number, line.endswith(b"\n")))
                continue
            answers[saved.answer.row] = saved.answer
            if self._scoring[key].lacks(saved):
                lacking.add(saved.answer.row)
        # Half a last line is what a killed run leaves, and no cause for a warning.
        if damaged := [number for number, whole in broken if whole]:
            self._warnings[key] = (
                f"{path}:{damaged[0]}: this answer is damaged. Damaged answers ({len(damaged):,}) "
                "are dropped, and made again where they are needed."
            )
        if broken or lacking:
            completed = set()
            with atomic_path(path) as scratch, scratch.open("wb") as file:
                for example in split if lacking else ():
                    if example.row in lacking:
                        file.write(answer_line(example, answers[example.row]))
                        completed.add(example.row)
                for line, saved in read_lines(path):
                    if saved and saved.answer.row not in completed:
                        file.write(line)
        return answers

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
            "scoring": self._scoring,
            "tasks": results.tasks,
            "datasets": results.datasets,
        }
        start = json.dumps(content, indent=1, default=asdict).removesuffix("\n}")
        ending = f',\n "checksum": "{checksum(start.encode())}"\n}}'
        update_text(self._folder / RESULTS_FILE, start + ending)


def _key(split: EvalSplit) -> str:
    return f"{split.task.name}/{split.split}"


def _holds_answers(path: Path, started: bool) -> bool:
    """Exports and datasets use the same names. A killed run may leave less than one line."""
    with path.open("rb") as file:
        first = file.readline()
    if started and not first.endswith(b"\n") and b'{"row": '.startswith(first[:8]):
        return True
    is_answer = first.startswith(b'{"row": ') and b'"unfinished": ' in first
    return is_answer or (started and any(saved for _, saved in read_lines(path)))
