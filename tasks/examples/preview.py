"""The first few examples of a task, for a person to read."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..experiment.specs import TaskSpec
from ..prompts.prompt import SEVERAL_TARGETS_FIX
from ..prompts.rows import match_columns
from .kinds.base import Piece
from .lazy import LazySplit
from .parts import all_parts

_LOST_PARTS = {
    "dropped_demonstrations": "demonstrations",
    "dropped_turns": "turns",
    "truncated_inputs": "inputs",
    "truncated_targets": "targets",
    "too_long": "all",
}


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
    # What a length cut off: "demonstrations", "turns", "inputs", "targets" or "all". The token
    # counts, the ids and a text that was cut are then what is left.
    lost: list[str]


@dataclass(frozen=True)
class ModelExample(PreviewExample):
    """An example of a task that has a model."""

    # For a decoder-only model these have equal length. Otherwise they are the encoder's ids and the
    # decoder's.
    input_ids: list[int]
    labels: list[int]
    pieces: list[Piece]
    tokens: int
    loss_tokens: int
    # Special tokens that the data has as text. They are encoded as ordinary characters.
    spelled_special_tokens: int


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


def preview_task(
    task: TaskSpec, split: str | None, count: int, limits: Mapping[str, int] | None = None
) -> Preview:
    split = split or task.dataset.main_split()
    reader = LazySplit(task.base, split)
    examples, dropped, rows_read = list[dict[str, Any]](), Counter[str](), 0
    for numbers in reader.growing_batches(range(len(reader.rows)), first=count):
        made = reader.of_rows(numbers)
        table = made.table[: count - len(examples)]
        examples += reader.cut(all_parts(reader, table), limits or {}).to_pylist()
        dropped += made.dropped
        rows_read = numbers.stop
        if len(examples) >= count:
            break
    warnings: list[str] = []
    if several := dropped["too_many_separators"]:
        warnings.append(
            f"{task.name} drops {several:,} rows with more than one |||. {SEVERAL_TARGETS_FIX}"
        )
    return Preview(
        name=task.name,
        split=split,
        source=task.dataset.source.origin(),
        rows=len(reader.rows),
        rows_read=rows_read,
        dropped=dict(dropped),
        warnings=warnings,
        examples=[describe(example, reader) for example in examples],
    )


def _classes(split: LazySplit, number: int) -> dict[str, str]:
    rows = split.rows
    columns = match_columns(split.maker.renderer.names, rows.columns).values()
    table = rows.read(number, number + 1, rows.class_names.keys() & columns)
    labels = {column: table[column][0].as_py() for column in table.column_names}
    return {
        column: rows.class_names[column][label]
        for column, label in labels.items()
        if isinstance(label, int) and 0 <= label < len(rows.class_names[column])
    }


def describe(example: dict[str, Any], split: LazySplit) -> PreviewExample:
    lost = [part for column, part in _LOST_PARTS.items() if example.get(column)]

    def text(side: str) -> str:
        is_cut = (
            bool({"targets", "all"} & {*lost}) if side == "targets" else bool({*lost} - {"targets"})
        )
        tokenizer = split.format.tokenizer
        return tokenizer.decode(example[side]) if is_cut else example[f"{side}_pretokenized"]

    described = PreviewExample(
        row=example["row"],
        inputs=text("inputs"),
        targets=text("targets"),
        answer_choices=example.get("answer_choices", []),
        gold=example.get("gold", []),
        references=example.get("references", []),
        inputs_tokens=len(example["inputs"]),
        targets_tokens=len(example["targets"]),
        classes=_classes(split, example["row"]),
        lost=lost,
    )
    if not split.task.model.name:
        return described
    ids, labels = (example[name] for name in split.format.model_columns)
    pieces = list(split.format.pieces(ids, labels))
    return ModelExample(
        **vars(described),
        input_ids=ids,
        labels=labels,
        pieces=pieces,
        tokens=sum(piece.tokens for piece in pieces),
        loss_tokens=sum(piece.tokens for piece in pieces if piece.loss),
        spelled_special_tokens=example.get("spelled", 0),
    )
