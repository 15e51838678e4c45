"""A file of saved answers: a line of JSON for each example, which ends with its own checksum.

A checksum for each line lets any process append, and keeps the rest when one line is damaged.
"""

import json
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import msgspec

from ...checksums import checksum
from ..metrics import Truth, picked_choice
from ..results import Answer
from ..split import EvalExample

_ANSWER_KEYS = frozenset(item.name for item in fields(Answer))
_KEYS = _ANSWER_KEYS | {"picked", "gold", "choices", "group", "references", "inputs"}
_ENDING = re.compile(rb', "checksum": "([0-9a-f]{16})"}')
_ENDING_SIZE = len(', "checksum": ""}') + 16


@dataclass(frozen=True)
class SavedAnswer:
    answer: Answer
    truth: Truth
    inputs_checksum: str
    has_checksum: bool


def answers_path(folder: Path, task: str, split: str) -> Path:
    return folder / task / f"{split}.jsonl"


def answer_line(example: EvalExample, answer: Answer) -> bytes:
    truth = example.truth
    record = {name: value for name, value in vars(answer).items() if value is not None}
    if answer.scores is not None:
        record["picked"] = picked_choice(answer.scores, truth.gold)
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


@dataclass
class AnswerFile:
    answers: dict[int, SavedAnswer] = field(default_factory=dict)
    # The numbers of the damaged lines.
    damaged: list[int] = field(default_factory=list)
    # The number of a last line that is not whole, as a killed run may leave.
    unfinished: int | None = None

    @classmethod
    def read(cls, path: Path) -> "AnswerFile":
        found = cls()
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    found.unfinished = number
                    continue
                try:
                    saved = _parse(line)
                    found.answers[saved.answer.row] = saved
                except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                    found.damaged.append(number)
        return found

    def problem(self, scored: int) -> str | None:
        """What is wrong with it, if it should hold `scored` answers."""
        if self.damaged:
            return f"line {self.damaged[0]:,}"
        if len(self.answers) < scored:
            return f"it has {len(self.answers):,} of the {scored:,} answers"
        return None


def _parse(line: bytes) -> SavedAnswer:
    record: dict[str, Any] = json.loads(line)
    has_checksum = bool(_ENDING.fullmatch(line.rstrip()[-_ENDING_SIZE:]))
    # An unknown key may be a corrupted "checksum".
    if fails_checksum(line) or len(record.keys() - _KEYS) > has_checksum:
        raise ValueError("damaged")
    answer, truth = msgspec.convert(record, Answer), msgspec.convert(record, Truth)
    if answer.prediction is None and len(answer.scores or ()) != max(len(truth.choices), 1):
        raise ValueError("no answer")
    inputs = checksum(record["inputs"].encode(errors="surrogatepass"))
    return SavedAnswer(answer, truth, inputs, has_checksum)
