"""A file of saved answers: a line of JSON for each example, which ends with its own checksum.

A checksum for each line lets any process append, and keeps the rest when one line is damaged.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..checksums import checksum
from .metrics import Truth, picked_choice
from .results import Answer
from .split import EvalExample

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


def read_lines(path: Path) -> Iterator[tuple[bytes, SavedAnswer | None]]:
    """Each line with its answer, or None if damaged. A killed run may leave a partial line."""
    with path.open("rb") as file:
        for line in file:
            try:
                yield line, _parse(line)
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                yield line, None


def _parse(line: bytes) -> SavedAnswer | None:
    record: dict[str, Any] = json.loads(line)
    if checked := bool(_ENDING.fullmatch(line.rstrip()[-_ENDING_SIZE:])):
        del record["checksum"]
    # An unknown key may be a corrupted "checksum".
    if fails_checksum(line) or not line.endswith(b"\n") or record.keys() - _KEYS:
        return None
    answer = Answer(**{name: record[name] for name in _ANSWER_KEYS & record.keys()})
    truth = Truth(
        tuple(record["references"]),
        tuple(record.get("choices", ())),
        frozenset(record.get("gold", ())),
        record.get("group"),
    )
    if answer.scores is None:
        answered = isinstance(answer.prediction, str)
    else:
        answered = len(list(map(float, answer.scores))) == len(truth.choices)
    if not answered or type(answer.row) is not int:
        return None
    inputs = checksum(record["inputs"].encode(errors="surrogatepass"))
    return SavedAnswer(answer, truth, inputs, checked)
