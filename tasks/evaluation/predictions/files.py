"""Finds a task's files of predictions, and reads their lines."""

import ast
import json
import re
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...system.errors import EvaluationError
from ...system.text_files import read_text
from ..saved.answers import answers_path
from ..split import EvalSplit

# After a task's name: our own `.txt` and JSON, t5's outputs and seqio's logs with their step,
# and the shards of T5X's `infer`.
_ENDINGS = r"(?:\.txt|\.jsonl?|_(\d+)_outputs|-(\d+)\.jsonl|-(?:{modes})\.jsonl-\d+-of-\d+)"
_SHARD = re.compile(r"(.+)-(\d+)-of-(\d+)")
_T5_OUTPUTS = re.compile(r"(.+)_\d+_outputs")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")


@dataclass
class Line:
    path: Path
    number: int
    # Its answer, and what it says of its example. A plain line is both a prediction and a score.
    record: dict[str, Any]
    # Digests of its example's texts, once they are known to be texts of the split.
    inputs: str | None = None
    target: str | None = None

    @property
    def idx(self) -> tuple[Any, ...]:
        idx = self.record.get("idx")
        return tuple(idx) if isinstance(idx, list) else (idx,)

    @property
    def is_blank(self) -> bool:
        return (
            self.record.keys() == {"prediction", "score"} and not str(self.record["score"]).strip()
        )

    @property
    def is_saved_answer(self) -> bool:
        return "unfinished" in self.record and isinstance(self.record.get("references"), list)

    @property
    def reply(self) -> str | None:
        return (
            str(self.record["reply"]) if self.is_saved_answer and "reply" in self.record else None
        )

    def row(self) -> int:
        row = self.record.get("row")
        # pandas may write a whole number as a float.
        if type(row) is int or (type(row) is float and row.is_integer()):
            return int(row)
        raise self.error(f"'row' is {row!r:.40}. Give a whole number, from 0.")

    def prediction(self) -> str:
        if not isinstance(text := self.record.get("prediction"), str):
            raise self.error("it needs 'prediction', as text.")
        return text

    def score(self) -> float:
        if "score" not in self.record:
            raise self.error("it needs 'score', as a number.")
        return self._number(self.record["score"])

    def scores(self, count: int) -> list[float]:
        if not isinstance(scores := self.record.get("scores"), list) or len(scores) != count:
            raise self.error(f"it needs 'scores', a number for each of {count} choices.")
        return list(map(self._number, scores))

    def _number(self, value: Any) -> float:
        try:
            return float(value)
        except (ValueError, TypeError, OverflowError):
            problem = f"{value!r:.40} is not a number. Give each choice's log-probability."
            raise self.error(problem) from None

    def error(self, problem: str) -> EvaluationError:
        return EvaluationError(f"{self.path}:{self.number}: {problem}")


def find_files(path: Path, names: list[str], split: EvalSplit, warnings: list[str]) -> list[Path]:
    """One file, or all the shards of one. `path` is a file, or a folder with the sorted `names`."""
    file = path if path.is_file() else _in_folder(path, names, split, warnings)
    if not (shard := _SHARD.fullmatch(file.name)):
        return [file]
    start, width, count = shard[1], len(shard[2]), shard[3]
    shards = []
    for index in range(int(count)):
        shards.append(file.with_name(f"{start}-{index:0{width}}-of-{count}"))
        if not shards[-1].is_file():
            raise EvaluationError(f"{shards[-1]} is missing. Put all shards in one folder.")
    return shards or [file]


def read_lines(path: Path) -> list[Line]:
    suffix = Path(_SHARD.sub(r"\1", path.name)).suffix.lower()
    if suffix in _TABLES:
        raise EvaluationError(
            f"{path}: predictions are not read from tables. Save them as .jsonl, or as .txt with "
            "one on each line."
        )
    text = read_text(path, EvaluationError)
    if suffix == ".json" and text.lstrip().startswith("["):
        if not isinstance(items := _json(text), list):
            raise EvaluationError(f"{path}: this is not a JSON array. Check its commas and quotes.")
        records = (
            x if isinstance(x, dict) else {"prediction": x, "score" + "s" * (type(x) is list): x}
            for x in items
        )
        return [_line(path, number, record) for number, record in enumerate(records, 1)]
    # t5 writes no final line feed, so in its files a final one means an empty last prediction.
    if not path.name.endswith("_outputs"):
        text = text.removesuffix("\n")
    texts = enumerate(text.split("\n") if text else [], 1)
    if suffix in _JSON_LINES:
        return [_line(path, number, _json(text)) for number, text in texts if text.strip()]
    lines = [Line(path, number, {"prediction": text, "score": text}) for number, text in texts]
    if t5_file := _T5_OUTPUTS.fullmatch(path.name):
        _add_examples(lines, path.with_name(t5_file[1]))
    return lines


def _add_examples(lines: list[Line], start: Path) -> None:
    """Beside its outputs, t5 writes each example's input and target as a Python literal."""
    try:
        inputs, targets = (
            list(map(ast.literal_eval, Path(f"{start}_{side}").read_bytes().decode().split("\n")))
            for side in ("inputs", "targets")
        )
        features = [
            {"inputs_pretokenized": text.decode(), "idx": target.get("idx")}
            for _, text, target in zip(lines, inputs, targets, strict=True)
        ]
    except (OSError, ValueError, SyntaxError, AttributeError):
        return
    for line, more in zip(lines, features, strict=True):
        line.record |= more


def _in_folder(folder: Path, names: list[str], split: EvalSplit, warnings: list[str]) -> Path:
    name = split.task.name
    if (own := answers_path(folder, name, split.split)).is_file():
        return own
    modes = "score" if split.task.score_eval else "predict|predict_with_aux"
    pattern = re.compile(re.escape(name) + _ENDINGS.format(modes=modes))
    # In sorted order, its files come before any whose name goes on with a small letter.
    near = names[bisect_left(names, name) : bisect_left(names, f"{name}a")]
    matches = filter(None, map(pattern.fullmatch, near))
    found = sorted((int(match[1] or match[2] or 0), match[0]) for match in matches)
    if not found:
        raise EvaluationError(
            f"{folder}: no predictions for {name}. Add {name}.txt, {name}.jsonl, or the files "
            "that t5, seqio or T5X wrote for it."
        )
    if (count := len({_SHARD.sub(r"\1-\3", file) for _, file in found})) > 1:
        warnings.append(f"{folder} has {count} files for {name}; scoring {found[-1][1]}.")
    return folder / found[-1][1]


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _line(path: Path, number: int, record: Any) -> Line:
    if not isinstance(record, dict):
        raise Line(path, number, {}).error("this is not a JSON object. Write one on each line.")
    said = record.get("prediction", record.get("predictions"))
    record["prediction"] = said
    # In seqio's logs `output` is the model's text, and `prediction` may be a class number.
    # Elsewhere an `output` beside a predicted text is usually the right answer.
    if isinstance(record.get("input"), dict) or not isinstance(said, str | list):
        record["prediction"] = record.get("output", said)
    for key in ("input", "inputs"):  # seqio and T5X keep an example's features under these.
        if isinstance(record.get(key), dict):
            record = record.pop(key) | record
    return Line(path, number, record)
