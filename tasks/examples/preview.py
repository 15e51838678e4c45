"""The first few examples of a task, for a person to read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..experiment.specs import TaskSpec
from ..prompts.rows import match_columns
from ..sources import Rows
from .lazy import LazySplit


@dataclass(frozen=True)
class PreviewExample:
    row: int
    inputs: str
    targets: str
    answer_choices: list[str]
    gold: list[int]
    references: list[str]
    inputs_tokens: int
    targets_tokens: int
    # The name of the row's class, for each class column that the template reads.
    classes: dict[str, str]


@dataclass(frozen=True)
class Preview:
    name: str
    split: str
    source: str
    rows: int
    rows_read: int
    dropped: dict[str, int]
    warnings: list[str]
    examples: list[PreviewExample]


def preview_task(task: TaskSpec, split: str | None, count: int) -> Preview:
    source = task.dataset.source
    split = split or task.dataset.main_split()
    reader = LazySplit(task.base, split)
    examples: list[dict[str, Any]] = []
    dropped = Counter[str]()
    rows_read = 0
    for numbers in reader.growing_batches(range(len(reader.rows)), first=count):
        made = reader.of_rows(numbers)
        examples += made.table.to_pylist()
        dropped += made.dropped
        rows_read = numbers.stop
        if len(examples) >= count:
            break
    columns = match_columns(reader.maker.renderer.names, reader.rows.columns).values()
    return Preview(
        name=task.name,
        split=split,
        source=source.origin(),
        rows=len(reader.rows),
        rows_read=rows_read,
        dropped=dict(dropped),
        warnings=reader.warnings(),
        examples=[
            _describe(example, _classes(reader.rows, example["row"], columns))
            for example in examples[:count]
        ],
    )


def _classes(rows: Rows, number: int, columns: Iterable[str]) -> dict[str, str]:
    table = rows.read(number, number + 1, rows.class_names.keys() & columns)
    labels = {column: table[column][0].as_py() for column in table.column_names}
    return {
        column: rows.class_names[column][label]
        for column, label in labels.items()
        if isinstance(label, int) and 0 <= label < len(rows.class_names[column])
    }


def _describe(example: dict[str, Any], classes: dict[str, str]) -> PreviewExample:
    return PreviewExample(
        row=example["row"],
        inputs=example["inputs_pretokenized"],
        targets=example["targets_pretokenized"],
        answer_choices=example.get("answer_choices", []),
        gold=example.get("gold", []),
        references=example.get("references", []),
        inputs_tokens=len(example["inputs"]),
        targets_tokens=len(example["targets"]),
        classes=classes,
    )
