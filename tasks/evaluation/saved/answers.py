"""A file of saved answers: a line of JSON for each example, which ends with its own checksum.

A checksum for each line lets any process append, and keeps the rest when one line is damaged.
"""

import json
import re
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ...system.checksums import checksum
from ...system.files import atomic_path
from ...system.verifying import NO_CHECKSUM, Verdict
from ..metrics import Truth
from ..metrics.extraction import final_answer
from ..metrics.scoring import picked_choice
from ..results import Answer, AnswerKey, TaskResult
from ..split import EvalExample

_KEYS = {"picked", "extracted", "inputs", *(x.name for x in (*fields(Answer), *fields(Truth)))}
_ENDING = re.compile(rb', "checksum": "([0-9a-f]{16})"}')
_ENDING_SIZE = len(', "checksum": ""}') + 16


@dataclass(frozen=True)
class SavedAnswer:
    answer: Answer
    truth: Truth
    inputs_checksum: str


def answers_path(folder: Path, task: str, split: str) -> Path:
    return folder / task / f"{split}.jsonl"


def answer_line(example: EvalExample, answer: Answer, rule: str) -> bytes:
    """`rule` is the task's `extract`."""
    truth = example.truth
    record = {name: value for name, value in vars(answer).items() if value is not None}
    if answer.scores is not None:
        record["picked"] = picked_choice(answer.scores, truth.gold)
    else:
        record["extracted"] = final_answer(rule, truth, answer.text, answer.unfinished)
    if truth.option_texts:
        record |= {"option_texts": truth.option_texts, "option_marks": truth.option_marks}
    if truth.choices:
        record |= {"gold": sorted(truth.gold), "choices": truth.choices}
    if truth.group is not None:
        record["group"] = truth.group
    record |= {"references": truth.references, "inputs": example.inputs}
    start = json.dumps(record).removesuffix("}").encode()
    return start + f', "checksum": "{checksum(start)}"}}\n'.encode()


def fails_checksum(line: bytes) -> bool:
    """Whether the line has a checksum, and it does not match."""
    line = line.rstrip()
    found = _ENDING.fullmatch(line[-_ENDING_SIZE:])
    return found is not None and found[1].decode() != checksum(line[:-_ENDING_SIZE])


class AnswerFile:
    def __init__(self, path: Path) -> None:
        self._path, self._has_checksums = path, True
        self.answers: dict[AnswerKey, SavedAnswer] = {}
        # The numbers of the damaged lines.
        self.damaged: list[int] = []
        # The number of a last line that is not whole, as a killed run may leave.
        self._unfinished: list[int] = []
        if not path.is_file():
            return
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    self._unfinished.append(number)
                    continue
                try:
                    self._add(line)
                except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                    self.damaged.append(number)

    def verdict(self, task: TaskResult) -> Verdict:
        """Whether it holds all the answers behind the task's score."""
        verdict = partial(Verdict, task.name, str(self._path))
        if not self._path.is_file():
            return verdict("missing")
        if self.damaged:
            return verdict("damaged", f"line {self.damaged[0]:,}")
        if (count := len(self.answers)) < (total := task.examples * task.repeats):
            return verdict("damaged", f"it has {count:,} of the {total:,} answers")
        return verdict("ok") if self._has_checksums else verdict("unverified", NO_CHECKSUM)

    def remove_broken_lines(self) -> None:
        if broken := {*self.damaged, *self._unfinished}:
            with atomic_path(self._path) as new, new.open("wb") as to, self._path.open("rb") as old:
                to.writelines(line for number, line in enumerate(old, 1) if number not in broken)

    def _add(self, line: bytes) -> None:
        record: dict[str, Any] = json.loads(line)
        has_checksum = bool(_ENDING.fullmatch(line.rstrip()[-_ENDING_SIZE:]))
        # An unknown key may be a corrupted "checksum".
        if fails_checksum(line) or len(record.keys() - _KEYS) > has_checksum:
            raise ValueError("damaged")
        answer, truth = msgspec.convert(record, Answer), msgspec.convert(record, Truth)
        if answer.prediction is None and len(answer.scores or ()) != max(len(truth.choices), 1):
            raise ValueError("no answer")
        inputs = checksum(record["inputs"].encode(errors="surrogatepass"))
        self.answers[answer.key] = SavedAnswer(answer, truth, inputs)
        self._has_checksums &= has_checksum
