"""Finds a task's files of predictions, and reads their lines."""

import ast
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import EvaluationError
from ..saved.answers import answers_path
from ..split import EvalSplit

# After a task's name: our own `.txt` and `.jsonl`, t5's outputs and seqio's logs with their step,
# and the shards of T5X's `infer`.
_ENDINGS = r"(?:\.txt|\.jsonl|_(\d+)_outputs|-(\d+)\.jsonl|-(?:{modes})\.jsonl-\d+-of-\d+)"
_SHARD = re.compile(r"(.+)-(\d+)-of-(\d+)")
_T5_OUTPUTS = re.compile(r"(.+)_\d+_outputs")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", ".tsv", ".parquet", ".xlsx")


@dataclass(frozen=True)
class Line:
    path: Path
    number: int
    # The line as it stands, or the object in a line of JSON.
    content: Any
    # What other files say of its example.
    features: dict[str, Any] = field(default_factory=dict)

    def error(self, problem: str) -> EvaluationError:
        return EvaluationError(f"{self.path}:{self.number}: {problem}")


def find_files(path: Path, split: EvalSplit, warnings: list[str]) -> list[Path]:
    """One file, or all the shards of one. `path` is a file or a folder."""
    file = path if path.is_file() else _in_folder(path, split, warnings)
    if not (shard := _SHARD.fullmatch(file.name)):
        return [file]
    start, width, count = shard[1], len(shard[2]), shard[3]
    shards = []
    for index in range(int(count)):
        shards.append(file.with_name(f"{start}-{index:0{width}}-of-{count}"))
        if not shards[-1].is_file():
            raise EvaluationError(f"{shards[-1]} is missing. Put all shards in one folder.")
    return shards or [file]


def holds_json(path: Path) -> bool:
    return _suffix(path) in _JSON_LINES


def read_lines(path: Path) -> list[Line]:
    if _suffix(path) in _TABLES:
        raise EvaluationError(
            f"{path}: predictions are not read from tables. Save them as .jsonl, or as .txt with "
            "one on each line."
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise EvaluationError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    # t5 writes no final line feed, so in its files a final one means an empty last prediction.
    if not path.name.endswith("_outputs"):
        text = text.removesuffix("\n")
    lines = [Line(path, *each) for each in enumerate(text.split("\n") if text else [], 1)]
    if holds_json(path):
        return [_parsed(line) for line in lines if line.content.strip()]
    t5_file = _T5_OUTPUTS.fullmatch(path.name)
    return _with_examples(lines, path.with_name(t5_file[1])) if t5_file else lines


def _with_examples(lines: list[Line], start: Path) -> list[Line]:
    """Beside its outputs, t5 writes each example's input and target as a Python literal."""
    try:
        inputs, targets = (
            list(map(ast.literal_eval, Path(f"{start}_{side}").read_bytes().decode().split("\n")))
            for side in ("inputs", "targets")
        )
        return [
            replace(line, features={"inputs_pretokenized": text.decode(), "idx": target.get("idx")})
            for line, text, target in zip(lines, inputs, targets, strict=True)
        ]
    except (OSError, ValueError, SyntaxError, AttributeError):
        return lines


def _in_folder(folder: Path, split: EvalSplit, warnings: list[str]) -> Path:
    name = split.task.name
    if (own := answers_path(folder, name, split.split)).is_file():
        return own
    modes = "score" if split.task.score_eval else "predict|predict_with_aux"
    pattern = re.compile(re.escape(name) + _ENDINGS.format(modes=modes))
    matches = filter(None, (pattern.fullmatch(path.name) for path in folder.iterdir()))
    found = sorted((int(match[1] or match[2] or 0), match[0]) for match in matches)
    if not found:
        raise EvaluationError(
            f"{folder}: no predictions for {name}. Add {name}.txt, {name}.jsonl, or the files "
            "that t5, seqio or T5X wrote for it."
        )
    if (count := len({_SHARD.sub(r"\1-\3", file) for _, file in found})) > 1:
        warnings.append(f"{folder} has {count} files for {name}; scoring {found[-1][1]}.")
    return folder / found[-1][1]


def _suffix(path: Path) -> str:
    return Path(_SHARD.sub(r"\1", path.name)).suffix.lower()


def _parsed(line: Line) -> Line:
    try:
        record = json.loads(line.content)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise line.error("this is not a JSON object. Write one on each line.")
    return Line(line.path, line.number, record)
