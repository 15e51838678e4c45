"""Scores predictions that were made elsewhere."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import EvaluationError
from ..examples.fingerprints import digest
from ..experiment.specs import TaskSpec
from ..outputs.folder import writing_in
from .answer_files import fails_checksum
from .results import Answer, Results, TaskResult, score_task
from .run import TASK_PROBLEMS, chunks, open_splits
from .saved_run import FROM_PREDICTIONS, RESULTS_FILE, SavedRun, read_results
from .saved_scores import answers_path, is_from_old_version
from .split import EvalExample, EvalSplit

# After a task's name: our own `.txt` and `.jsonl`, t5's outputs, and seqio's logs, with the step.
_ENDINGS = r"(?:\.txt|\.jsonl|_(\d+)_outputs|-(\d+)\.jsonl)"
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")


def score_files(
    tasks: Sequence[TaskSpec], path: Path, split: str | None, out: Path | None = None
) -> Results:
    """`path` is the file of a single task, or a folder with a file for each.

    `out` is a folder to save the answers and scores in, as those of a model are.
    """
    if not path.exists():
        raise EvaluationError(f"{path}: there is no such file or folder of predictions.")
    if path.is_file() and len(tasks) != 1:
        raise EvaluationError(
            f"{path} can hold one task's predictions, but {len(tasks)} tasks are named. "
            "Name one task, or a folder with a file for each."
        )
    if out and out.resolve() == path.resolve():
        raise EvaluationError(f"{path} holds the predictions. Name another folder with --out.")
    results, saved = Results(), None
    with ExitStack() as stack:
        if out:
            stack.enter_context(writing_in(out))
            saved = SavedRun(out, str(path), FROM_PREDICTIONS, lambda: False)
        for item in open_splits(tasks, split, None, results):
            try:
                results.tasks.append(_score_split(item, path, saved, results.warnings))
            except TASK_PROBLEMS as error:
                results.failures[item.task.name] = str(error)
    results.warnings += saved.warnings() if saved else []
    return results


def _score_split(
    split: EvalSplit, path: Path, saved: SavedRun | None, warnings: list[str]
) -> TaskResult:
    file = path if path.is_file() else _find_file(path, split, warnings)
    if split.task.prompt.shots and _saved_by_old_version(file, split):
        warnings.append(
            f"{file}: an older promptmix may have saved these answers. If the model is "
            "decoder-only, they are wrong: make them again with --model."
        )
    # Scoring needs no input, and a split of long documents may not fit in memory.
    examples = [replace(example, inputs="") for example in split]
    answers = _read_answers(file, split, examples)
    with file.open("rb") as lines:
        if changed := [number for number, line in enumerate(lines, 1) if fails_checksum(line)]:
            warnings.append(
                f"{file}:{changed[0]}: this answer was edited or damaged after `eval` saved it. "
                f"Such answers ({len(changed):,}) are scored as they stand."
            )
    labelled = [example for example in examples if example.labelled]
    if absent := [example.row for example in labelled if example.row not in answers]:
        raise EvaluationError(
            f"{file}: {len(absent):,} of the {len(labelled):,} labelled examples of "
            f"{split.split} have no prediction, the first in row {absent[0]}. Add them."
        )
    truths = [example.truth for example in labelled]
    ordered = [answers[example.row] for example in labelled]
    result = score_task(split, truths, ordered, len(examples) - len(labelled))
    if saved:
        known = saved.start(split, digest([(each.prediction, each.scores) for each in ordered]))
        for chunk in chunks(x for x in split if x.labelled and x.row not in known):
            saved.add(split, chunk, [answers[example.row] for example in chunk])
        saved.finish(result)
    return result


def _find_file(folder: Path, split: EvalSplit, warnings: list[str]) -> Path:
    name = split.task.name
    if (own := answers_path(folder, name, split.split)).is_file():
        return own
    pattern = re.compile(re.escape(name) + _ENDINGS)
    matches = filter(None, (pattern.fullmatch(path.name) for path in folder.iterdir()))
    found = sorted((int(match[1] or match[2] or 0), match[0]) for match in matches)
    if not found:
        raise EvaluationError(
            f"{folder}: no predictions for {name}. Add {name}.txt, {name}.jsonl or t5's "
            f"{name}_STEP_outputs."
        )
    if len(found) > 1:
        warnings.append(f"{folder} has {len(found)} files for {name}; scoring {found[-1][1]}.")
    return folder / found[-1][1]


def _saved_by_old_version(file: Path, split: EvalSplit) -> bool:
    """Whether 0.2.0's `eval --out` wrote the file. It put a space before few-shot answers."""
    name, results = split.task.name, file.absolute().parent.parent / RESULTS_FILE
    if file.absolute() != answers_path(results.parent, name, split.split):
        return False
    try:
        return not any(
            (task["name"], task["split"]) == (name, split.split) and not is_from_old_version(task)
            for task in read_results(results)["tasks"]
        )
    except (OSError, EvaluationError, KeyError, TypeError):
        return False  # Another program's folder, laid out like ours.


def _read_answers(path: Path, split: EvalSplit, examples: list[EvalExample]) -> dict[int, Answer]:
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        raise EvaluationError(
            f"{path}: predictions are not read from tables. Save them as .jsonl, or as .txt with "
            "one on each line."
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise EvaluationError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    reader = _Reader(path, split, examples)
    # t5 writes no final line feed, so in its files a final one means an empty last prediction.
    if not path.name.endswith("_outputs"):
        text = text.removesuffix("\n")
    lines = list(enumerate(text.split("\n"), 1)) if text else []
    if suffix not in _JSON_LINES:
        # An empty line is an empty prediction, except past the last one that is needed.
        while len(lines) > reader.expected_lines and not lines[-1][1].strip():
            lines.pop()
        return reader.in_order(lines)

    records = [(number, reader.parse(number, line)) for number, line in lines if line.strip()]
    if any("row" in record for _, record in records):
        return reader.by_row(records)
    if records and split.task.score_eval and "scores" in records[0][1]:
        reader.check_count(len(records), len(examples), "examples")
        rows = zip(records, examples, strict=True)
        return reader.by_row([(n, record | {"row": example.row}) for (n, record), example in rows])
    return reader.in_order([(number, reader.value(number, record)) for number, record in records])


class _Reader:
    def __init__(self, path: Path, split: EvalSplit, examples: list[EvalExample]) -> None:
        self._path, self._split, self._examples = path, split, examples
        self._twin = split.task.score_eval
        self.expected_lines = sum(len(e.truth.choices) if self._twin else 1 for e in examples)

    def parse(self, line: int, text: str) -> dict[str, Any]:
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise self._error(line, "this is not a JSON object. Write one on each line.")
        return record

    def value(self, line: int, record: dict[str, Any]) -> Any:
        # In seqio's logs `output` is the model's text, and `prediction` may be a class number.
        # Elsewhere an `output` beside a predicted text is usually the right answer.
        own = isinstance(record.get("prediction"), str) and type(record.get("input")) is not dict
        keys = ("score",) if self._twin else ("prediction",) if own else ("output", "prediction")
        value = next((record[key] for key in keys if key in record), None)
        if not isinstance(value, int | float if self._twin else str):
            kind = "a number" if self._twin else "text"
            raise self._error(line, f"it needs {keys[-1]!r}, as {kind}.")
        return value

    def check_count(self, found: int, expected: int, unit: str) -> None:
        if found != expected:
            raise EvaluationError(
                f"{self._path}: it has {found:,} lines, but {self._split.task.name} has "
                f"{expected:,} {unit} in {self._split.split}. Give one line for each, in source "
                "order, or check --split."
            )

    def in_order(self, values: list[tuple[int, Any]]) -> dict[int, Answer]:
        self.check_count(len(values), self.expected_lines, "choices" if self._twin else "examples")
        remaining, answers = iter(values), {}
        for example in self._examples:
            if self._twin:
                scores = [self._number(*next(remaining)) for _ in example.truth.choices]
                answers[example.row] = Answer(example.row, scores=scores)
            else:
                answers[example.row] = Answer(example.row, next(remaining)[1])
        return answers

    def by_row(self, records: list[tuple[int, dict[str, Any]]]) -> dict[int, Answer]:
        truths = {example.row: example.truth for example in self._examples}
        answers: dict[int, Answer] = {}
        for line, record in records:
            row = record.get("row")
            if isinstance(row, float) and row.is_integer():  # As pandas may write it.
                row = int(row)
            if type(row) is not int:
                raise self._error(line, f"'row' is {row!r:.40}. Give a whole number, from 0.")
            if row not in truths or row in answers:
                problem = "is repeated, or gives no example"
                raise self._error(line, f"row {row!r:.40} {problem} in {self._split.split}.")
            if not self._twin:
                answers[row] = Answer(row, self.value(line, record))
                continue
            scores, count = record.get("scores"), len(truths[row].choices)
            if not isinstance(scores, list) or len(scores) != count:
                raise self._error(line, f"it needs 'scores', a number for each of {count} choices.")
            answers[row] = Answer(row, scores=[self._number(line, score) for score in scores])
        return answers

    def _number(self, line: int, value: Any) -> float:
        try:
            return float(value)
        except (ValueError, TypeError, OverflowError):
            problem = f"{value!r:.40} is not a number. Give each choice's log-probability."
            raise self._error(line, problem) from None

    def _error(self, line: int, problem: str) -> EvaluationError:
        return EvaluationError(f"{self._path}:{line}: {problem}")
