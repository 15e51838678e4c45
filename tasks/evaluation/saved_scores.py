"""Reads the scores in a results file, without those that version 0.2.0 or earlier got wrong."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .metrics import Truth, generation, question_answering
from .metrics.measurement import Attempts
from .metrics.words import english_examples
from .results import TaskResult

_SHOTS_IN_NAME = re.compile(r"_([1-9]\d*)shot$")
# The metrics in which 0.2.0 split every language into words like English, by one of their keys.
_WORD_METRICS = {
    "rouge1": generation.rouge,
    "bleu": generation.bleu,
    "mean_edit": generation.edit_distance,
    "f1": question_answering.squad,
}
_ERROR_RATES = {"wer", "cer"}


def answers_path(folder: Path, task: str, split: str) -> Path:
    return folder / task / f"{split}.jsonl"


def is_from_old_version(record: dict[str, Any]) -> bool:
    return "shots" not in record


def read_scores(
    folder: Path, records: list[dict[str, Any]], decoder_only: Callable[[], bool] | None = None
) -> tuple[list[TaskResult], dict[str, str]]:
    """The scores to keep and, by "task/split", a warning for each that is left out or doubtful.

    `decoder_only` tells the kind of model, where the caller can find that out.
    """
    tasks, warnings = [], {}
    for record in records:
        task = TaskResult(**record)
        if not is_from_old_version(record):
            tasks.append(task)
            continue
        path = answers_path(folder, task.name, task.split)
        task = replace(task, shots=_recover_shots(task, path))
        wrong, doubts = None, []
        if task.shots and decoder_only is None:
            doubts.append("the model is decoder-only")
        elif task.shots and decoder_only and decoder_only():
            wrong = "put the answer after a space, unlike the demonstrations"
        if task.method == "generate" and task.metrics.keys() & {*_WORD_METRICS, *_ERROR_RATES}:
            if not path.is_file():
                doubts.append("the answers are not in English")
            elif _words_change_score(task, path):
                wrong = "split its answers into words as if they were English"
        if wrong:
            problem = f"is left out, because an older promptmix {wrong}"
        else:
            problem = f"is from an older promptmix, and is wrong if {' or '.join(doubts)}"
            tasks.append(task)
        if wrong or doubts:
            warnings[f"{task.name}/{task.split}"] = (
                f"{folder}: the saved score of {task.name} on {task.split} {problem}. "
                "Run `promptmix eval` on that task again, with the same --out."
            )
    return tasks, warnings


def _recover_shots(task: TaskResult, path: Path) -> int:
    """An old result has its shots only in its name, but a template's name may end in "3shot"."""
    name = task.name.removesuffix("_score_eval") if task.method == "rank" else task.name
    if not (found := _SHOTS_IN_NAME.search(name)):
        return 0
    shots = int(found[1])
    # A blank line follows each demonstration, unless fitting dropped it.
    if (
        task.fitted
        or task.impossible
        or all(r["inputs"].count("\n\n") >= shots for r in _read(path))
    ):
        return shots
    return 0


def _words_change_score(task: TaskResult, path: Path) -> bool:
    records = [(tuple(r["references"]), r["prediction"].strip()) for r in _read(path)]
    truths = [Truth(references) for references, _ in records]
    if all(english := english_examples(truths)):
        return False
    if task.metrics.keys() & _ERROR_RATES:
        return True
    now = Attempts(truths, [prediction for _, prediction in records], english)
    before = replace(now, english=[True] * len(truths))
    used = (measure for key, measure in _WORD_METRICS.items() if key in task.metrics)
    return any(measure(now).values != measure(before).values for measure in used)


def _read(path: Path) -> Iterator[dict[str, Any]]:
    """The saved answers, up to the half line that a killed run may have left."""
    if path.is_file():
        with path.open("rb") as file:
            for line in file:
                try:
                    yield json.loads(line)
                except ValueError:
                    return
