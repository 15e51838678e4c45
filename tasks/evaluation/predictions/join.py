"""Finds the example that each prediction answers: by `row`, `idx`, input text, or else order.

A seqio cache and T5X's shards hold the examples in another order than their source.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...checksums import checksum
from ...errors import EvaluationError
from ..split import EvalSplit
from .files import Line

# seqio and T5X keep an example's features under these keys.
_FEATURES = ("input", "inputs")
# The first key of each is seqio's, and holds our own text. Other tools' keys may hold anything,
# such as a prompt after its chat template, so they count only where they equal a text of ours.
_INPUT_KEYS = ("inputs_pretokenized", "inputs", "input", "prompt")
_TARGET_KEYS = ("targets_pretokenized", "targets", "target", "reference")


@dataclass(frozen=True)
class Slot:
    """What needs one line: an example, or one of its choices."""

    row: int
    # The example's position in its split, and then the choice's position if it is one.
    idx: tuple[int, ...]
    # These two are digests.
    inputs: str
    target: str


@dataclass(frozen=True)
class _Clues:
    """What a line says about its example."""

    line: Line
    row: Any
    idx: tuple[Any, ...]
    inputs: str | None
    target: str | None


def text_digest(text: str) -> str:
    return checksum(text.strip().encode(errors="surrogatepass"))


def join(lines: Sequence[Line], slots: Sequence[Slot], split: EvalSplit) -> dict[Slot, Line]:
    """Raises if a line's own text contradicts the place that it gets."""
    inputs, targets = {slot.inputs for slot in slots}, {slot.target for slot in slots}
    of_choices = any(len(slot.idx) > 1 for slot in slots)
    clues = [_clues(line, inputs, targets, of_choices, split) for line in lines]
    by_idx = {slot.idx: slot for slot in slots}
    if not of_choices and any(each.row is not None for each in clues):
        by_row = {slot.row: slot for slot in slots}
        found = [_look_up(each, "row", _whole_row(each), by_row, split) for each in clues]
    elif _has_positions(clues, by_idx, of_choices):
        found = [_look_up(each, "idx", each.idx, by_idx, split) for each in clues]
    elif len(clues) == len(slots) and all(map(_agrees, clues, slots)) and _is_one_file(lines):
        found = list(slots)
    elif clues and all(each.inputs for each in clues):
        found = _by_text(clues, slots, split)
    else:
        _check_order_can_serve(lines, len(slots), of_choices, split)
        found = list(slots)
    joined: dict[Slot, Line] = {}
    for each, slot in zip(clues, found, strict=True):
        if slot in joined:
            raise each.line.error(f"row {slot.row} is repeated. Give each one prediction.")
        if not _agrees(each, slot):
            raise each.line.error(
                f"by its place this is the answer to row {slot.row} of {split.split}, but it has "
                "the input or target of another example. Give each line its right 'row', or its "
                "input as 'inputs_pretokenized'."
            )
        joined[slot] = each.line
    return joined


def _clues(
    line: Line, inputs: set[str], targets: set[str], of_choices: bool, split: EvalSplit
) -> _Clues:
    record = dict(line.content) if isinstance(line.content, dict) else line.features
    for key in _FEATURES:
        if isinstance(record.get(key), dict):
            record = record.pop(key) | record

    def text(keys: Sequence[str], known: set[str]) -> str | None:
        given = {key: text_digest(record[key]) for key in keys if type(record.get(key)) is str}
        if keys[0] in given and given[keys[0]] not in known:
            raise line.error(
                f"no example of {split.task.name} in {split.split} has these {keys[0]}: "
                f"{record[keys[0]]!r:.60}. Check the split, and that the predictions were made "
                "with this template and these settings."
            )
        return next((digest for digest in given.values() if digest in known), None)

    idx = record.get("idx")
    return _Clues(
        line,
        record.get("row"),
        tuple(idx) if isinstance(idx, list) else (idx,),
        text(_INPUT_KEYS, inputs),
        # On a choice's line, another tool's target may be the right choice.
        text(_TARGET_KEYS[:1] if of_choices else _TARGET_KEYS, targets),
    )


def _agrees(clues: _Clues, slot: Slot) -> bool:
    return clues.inputs in (None, slot.inputs) and clues.target in (None, slot.target)


def _whole_row(clues: _Clues) -> int:
    row = clues.row
    if type(row) is int or (type(row) is float and row.is_integer()):  # As pandas may write it.
        return int(row)
    raise clues.line.error(f"'row' is {row!r:.40}. Give a whole number, from 0.")


def _has_positions(clues: list[_Clues], by_idx: dict[Any, Slot], of_choices: bool) -> bool:
    """A twin's `idx` is a pair. A single number may be a dataset's own id, so it must fit."""
    if not clues or any(type(number) is not int for each in clues for number in each.idx):
        return False
    if of_choices:
        return all(len(each.idx) == 2 for each in clues)
    return {each.idx for each in clues} == by_idx.keys()


def _look_up(clues: _Clues, name: str, key: Any, slots: dict[Any, Slot], split: EvalSplit) -> Slot:
    if key not in slots:
        raise clues.line.error(f"{name} {key!r:.40} gives no example in {split.split}.")
    return slots[key]


def _by_text(clues: list[_Clues], slots: Sequence[Slot], split: EvalSplit) -> list[Slot]:
    """Examples with the same input are told apart by their targets, if the lines have them."""
    with_target = all(each.target for each in clues)
    alike = defaultdict[object, deque[Slot]](deque)
    for slot in slots:
        alike[slot.inputs, slot.target if with_target else None].append(slot)
    unclear = {key for key, same in alike.items() if len({slot.target for slot in same}) > 1}
    found, first_with = [], dict[object, Line]()
    for each in clues:
        key = each.inputs, each.target if with_target else None
        if not alike[key]:
            raise each.line.error(
                f"{split.split} has no further example with this input and target. Remove the "
                "line if it is repeated."
            )
        # Which example is which does not matter if their lines are equal.
        if key in unclear and first_with.setdefault(key, each.line).content != each.line.content:
            raise each.line.error(
                "the lines are not in source order, and examples with different targets have "
                "this input. Give each line its 'row', or its 'targets_pretokenized'."
            )
        found.append(alike[key].popleft())
    return found


def _is_one_file(lines: Sequence[Line]) -> bool:
    return not lines or lines[0].path == lines[-1].path


def _check_order_can_serve(
    lines: Sequence[Line], expected: int, of_choices: bool, split: EvalSplit
) -> None:
    if not _is_one_file(lines):
        raise EvaluationError(
            f"{lines[0].path}: shards are not in source order, and these do not say which example "
            "each line answers. Keep 'inputs_pretokenized' in them, as T5X does by default."
        )
    if len(lines) != expected:
        raise EvaluationError(
            f"{lines[0].path}: it has {len(lines):,} lines, but {split.task.name} has "
            f"{expected:,} {'choices' if of_choices else 'examples'} in {split.split}. Give one "
            "line for each, in source order, or check the split."
        )
